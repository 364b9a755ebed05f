package logstore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// checkFile walks a file's tree before the file is opened for writing. With
// NoFreelistSync, bbolt makes such a walk to find the free pages, and reports
// damage by panicking on a goroutine of its own, where nothing can recover.
func checkFile(path string) error {
	return readFile(path, func(tx *bbolt.Tx) error {
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error { return checkBucket(bucket) })
	})
}

// checkBucket verifies that the keys ascend, which tests the leaf pages, and
// that a search finds each of them, which tests the branch pages.
func checkBucket(bucket *bbolt.Bucket) error {
	var previous []byte
	search := bucket.Cursor()
	return bucket.ForEach(func(key, _ []byte) error {
		found, _ := search.Seek(key)
		if bytes.Compare(previous, key) >= 0 || !bytes.Equal(found, key) {
			return errors.New("its keys are out of order")
		}
		previous = key
		return nil
	})
}

// readFile calls read in a transaction that cannot change the file. It does
// nothing if the file is missing or empty.
func readFile(path string, read func(*bbolt.Tx) error) (err error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return nil
	}
	// bbolt panics on a damaged page, and faults on a truncated file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("it cannot be read: %v", r)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(read)
}
