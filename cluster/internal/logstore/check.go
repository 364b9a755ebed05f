package logstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"

	"go.etcd.io/bbolt"
)

// raft-boltdb keeps the stable store and the log in these two buckets.
var bucketNames = []string{"conf", "logs"}

// checkFile refuses a damaged file before it is opened for writing, because
// neither library would. raft-boltdb creates a bucket that it cannot find, which
// would leave the node with an empty log. With NoFreelistSync, bbolt walks the
// tree to find the free pages, and reports damage by panicking on a goroutine of
// its own, where nothing can recover.
func checkFile(path string) error {
	return readFile(path, func(tx *bbolt.Tx) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		names, err := checkPages(file, tx)
		// A file has no bucket at all if the node stopped while it created it.
		if err == nil && names != nil && !slices.Equal(names, bucketNames) {
			return fmt.Errorf("it has the buckets %.20q, not %q", names, bucketNames)
		}
		return err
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
