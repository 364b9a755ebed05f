package source

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/soe-router/soe/internal/textfile"
)

// A bookmark records how far a file has been dispatched.
type bookmark struct {
	// RunID is new each time that the file is read from its start.
	RunID string `json:"run"`
	At    struct {
		textfile.Position
		// Encoding is set only in the older form of bookmark, in which Offset and
		// Sum describe the file's raw bytes rather than its decoded text.
		Encoding string `json:"encoding,omitempty"`
	} `json:"at"`

	// The fields below help to find the file after it has been rotated. An older
	// bookmark lacks them.

	// Target is where the source's path led when this file had it, after symbolic links.
	Target string `json:"target,omitempty"`
	// Head is the start of the file's text, as readHead returns it.
	Head     []byte    `json:"head,omitempty"`
	Modified time.Time `json:"modified,omitzero"`
	// Closed means that the file was rotated, and has been read to its end or is gone.
	Closed bool `json:"closed,omitempty"`
}

// bookmarks are what is kept on disk for one path.
type bookmarks struct {
	bookmark            // of the file that has the path
	Rotated  []bookmark `json:"rotated,omitempty"` // of the files that had it, oldest first
}

// upgrade converts a bookmark of the older form, by decoding the bytes that it
// covers. It returns textfile.ErrDifferentText if content does not start with them.
func (b *bookmark) upgrade(content io.Reader) error {
	if b.At.Encoding == "" {
		return nil
	}
	rawSum, textSum := crc32.NewIEEE(), crc32.NewIEEE()
	raw := io.TeeReader(io.LimitReader(content, b.At.Offset), rawSum)
	textSize, err := io.Copy(textSum, textfile.Decode(raw))
	if err != nil {
		return err
	}
	if rawSum.Sum32() != b.At.Sum {
		return textfile.ErrDifferentText
	}
	b.At.Offset, b.At.Sum, b.At.Encoding = textSize, textSum.Sum32(), ""
	return nil
}

// A bookmarkStore keeps the bookmarks on disk. bbolt gives it a lock against a second
// dispatcher, and writes that are atomic and synced, on every operating system.
type bookmarkStore struct{ db *bbolt.DB }

// bookmarkKey names both the bucket and the one key in it.
var bookmarkKey = []byte("place")

// openBookmark locks the store of a file and a group, and returns the bookmarks in
// it. They are the zero value if none has been saved.
func openBookmark(dir, file, group string) (bookmarkStore, bookmarks, error) {
	sum := sha256.Sum256([]byte(group + "\x00" + file))
	path := filepath.Join(dir, fmt.Sprintf("offset-%x.db", sum[:8]))
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return bookmarkStore{}, bookmarks{}, fmt.Errorf("another dispatcher of group %q is reading %s", group, file)
	}
	var saved bookmarks
	if err == nil {
		err = db.View(func(tx *bbolt.Tx) error {
			if bucket := tx.Bucket(bookmarkKey); bucket != nil {
				return json.Unmarshal(bucket.Get(bookmarkKey), &saved)
			}
			return nil
		})
		if err != nil {
			_ = db.Close() // Nothing was written.
		}
	}
	if err != nil {
		return bookmarkStore{}, bookmarks{}, fmt.Errorf("reading the offset in %s (without that file, dispatch starts at the first line): %w", path, err)
	}
	return bookmarkStore{db}, saved, nil
}

// save returns once b is on disk.
func (s bookmarkStore) save(b bookmarks) error {
	value, _ := json.Marshal(b) // A bookmark always encodes.
	return s.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(bookmarkKey)
		if err != nil {
			return err
		}
		return bucket.Put(bookmarkKey, value)
	})
}

func (s bookmarkStore) close() error { return s.db.Close() }
