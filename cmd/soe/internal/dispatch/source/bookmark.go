package source

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// A place is how far a file has been dispatched.
type place struct {
	// Run is new each time that the file is read from its start.
	Run string `json:"run"`
	At  mark   `json:"at"`
}

// A bookmark keeps a place on disk. bbolt gives it a lock, and a write that is
// whole and synced, on every system.
type bookmark struct{ db *bbolt.DB }

var bookmarkKey = []byte("place")

func openBookmark(dir, file, group string) (bookmark, place, error) {
	sum := sha256.Sum256([]byte(group + "\x00" + file))
	path := filepath.Join(dir, fmt.Sprintf("offset-%x.db", sum[:8]))
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return bookmark{}, place{}, fmt.Errorf("another dispatcher of group %q is reading %s", group, file)
	}
	var p place
	if err == nil {
		err = db.View(func(tx *bbolt.Tx) error {
			if b := tx.Bucket(bookmarkKey); b != nil {
				return json.Unmarshal(b.Get(bookmarkKey), &p)
			}
			return nil
		})
		if err != nil {
			_ = db.Close() // nothing was written
		}
	}
	if err != nil {
		return bookmark{}, p, fmt.Errorf("reading the offset in %s (without that file, dispatch starts at the first line): %w", path, err)
	}
	return bookmark{db}, p, nil
}

func (b bookmark) save(p place) error {
	value, _ := json.Marshal(p) // it always encodes
	return b.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(bookmarkKey)
		if err != nil {
			return err
		}
		return bucket.Put(bookmarkKey, value)
	})
}
