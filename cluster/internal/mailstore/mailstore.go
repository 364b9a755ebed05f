// Package mailstore keeps a node's mailboxes in a bbolt file. It implements
// mailbox.Storage.
//
// The file has a bucket for each queue, whose keys are the numbers of its
// records as 8 bytes, big-endian, and one for each index. The bucket "tables" has
// the state's tables under the key "tables".
package mailstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"go.etcd.io/bbolt"

	"github.com/soe-router/soe/fsm/mailbox"
)

const (
	// FileName is the file that holds the mailboxes.
	FileName = "mailboxes.db"
	// stagedName is the file that an import is read into before it replaces that one.
	stagedName = FileName + ".tmp"
)

// Options tie the mailboxes to the node around them. All may be left out.
type Options struct {
	// Closing ends the wait for a disk that takes no writes.
	Closing context.Context
	// BeforeWrite can fail a write, as a full disk would.
	BeforeWrite func() error
	// Wrote is told the outcome of each write.
	Wrote func(error)
	// Damaged is told when a message cannot be read. It must not call the state.
	Damaged func(error)
}

// Open returns the mailboxes that a folder holds, which are empty at first.
// Closing them closes the file.
func Open(dir string, options Options) (*mailbox.State, error) {
	_ = os.Remove(filepath.Join(dir, stagedName)) // a crash during an import leaves it behind
	db, err := openDB(filepath.Join(dir, FileName))
	if err != nil {
		return nil, err
	}
	if options.Closing == nil {
		options.Closing = context.Background()
	}
	return mailbox.Open(options.Closing, &store{dir: dir, db: db, options: options}, options.Damaged)
}

// A store is one bbolt file. It needs no lock, because db changes only in
// Replace, which the state calls while nothing else uses the store.
type store struct {
	dir     string
	db      *bbolt.DB
	options Options
	staged  bool // whether the file is stagedName
}

func openDB(path string) (*bbolt.DB, error) {
	var db *bbolt.DB
	var file *os.File
	options := bbolt.Options{
		Timeout: time.Second, FreelistType: bbolt.FreelistMapType,
		// A page of 4 KiB would hold only three messages of 1 KiB.
		PageSize: 16 << 10,
		// bbolt leaves the file open if it panics, so it is kept to be closed here.
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, flag, mode)
			return file, err
		},
	}
	open := func() (err error) {
		db, err = bbolt.Open(path, 0o600, &options)
		return err
	}
	// To grow its memory map, bbolt waits for every reader, and an export is a
	// long one. A large map costs only address space, except on Windows, which
	// would make the file as large.
	if runtime.GOOS != "windows" && strconv.IntSize == 64 {
		options.InitialMmapSize = min(64<<30, math.MaxInt)
	}
	err := guard(open)
	if err != nil && !errors.Is(err, mailbox.ErrDamaged) {
		options.InitialMmapSize = 0 // the process may have a limit on its address space
		err = guard(open)
	}
	if err != nil {
		if file != nil {
			file.Close()
		}
		return nil, fmt.Errorf("%s: %w", FileName, err)
	}
	db.AllocSize = 1 << 20
	return db, nil
}

// guard turns bbolt's panic at a damaged page, or the fault at a truncated
// file, into an error.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the mailboxes are %w: %s cannot be read: %v", mailbox.ErrDamaged, FileName, cause)
		}
	}()
	return use()
}

func (s *store) Name() string { return FileName }

func (s *store) Guard(use func() error) error { return guard(use) }

func (s *store) View() (mailbox.Reader, error) {
	tx, err := s.db.Begin(false)
	if err != nil {
		return nil, err
	}
	return &transaction{tx: tx}, nil
}

func (s *store) Update(write func(mailbox.Writer) error) (err error) {
	if s.options.BeforeWrite != nil {
		err = s.options.BeforeWrite()
	}
	if err == nil {
		err = guard(func() error {
			return s.db.Update(func(tx *bbolt.Tx) error { return write(&transaction{tx: tx}) })
		})
	}
	if s.options.Wrote != nil {
		s.options.Wrote(err)
	}
	return err
}

func (s *store) Stage() (mailbox.Storage, error) {
	path := filepath.Join(s.dir, stagedName)
	db, err := openDB(path)
	if err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return &store{dir: s.dir, db: db, staged: true}, nil
}

// Replace renames the staged file over the store's own, so that a crash leaves
// one of the two whole. It closes both first, since Windows renames no open file.
func (s *store) Replace(staged mailbox.Storage) error {
	if err := errors.Join(staged.(*store).db.Close(), s.db.Close()); err != nil {
		return err
	}
	path := filepath.Join(s.dir, FileName)
	if err := os.Rename(filepath.Join(s.dir, stagedName), path); err != nil {
		return err
	}
	if dir, err := os.Open(s.dir); err == nil {
		_ = dir.Sync() // not every system can sync a folder
		dir.Close()
	}
	db, err := openDB(path)
	if err != nil {
		return err
	}
	s.db = db
	return nil
}

func (s *store) Close() error {
	err := s.db.Close()
	if s.staged {
		_ = os.Remove(filepath.Join(s.dir, stagedName)) // it is gone already after Replace
	}
	return err
}
