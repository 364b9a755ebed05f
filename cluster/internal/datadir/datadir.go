// Package datadir owns a node's data folder: its lock, its layout, the identity
// that it belongs to, and the migration from older formats. A folder holds:
//
//	lock            locked while a process uses the folder
//	node.json       the folder's format and its Identity
//	raft-<id>/      that identity's store: its log, snapshots and mailboxes
//	replaced-<id>/  a store from before a restore or a recovery
//
// Since the identity names its store, one rename of node.json switches to a new
// identity and a new store together.
package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/soe-router/soe/fsm"
)

// The names of files.
const (
	// IdentityFile is in the data folder itself.
	IdentityFile = "node.json"
	// LogFile is in a store.
	LogFile = "raft.db"

	lockName       = "lock"
	storePrefix    = "raft-"
	replacedPrefix = "replaced-"
)

// ErrLocked is the cause when another process uses the data folder.
var ErrLocked = errors.New("is in use by another process")

// A Dir is a locked data folder.
type Dir struct {
	// Path is the folder as it was given to Lock.
	Path string
	lock *os.File
}

// Lock takes a data folder for this process, and creates it if need be.
func Lock(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder (Config.DataDir): %w", err)
	}
	// A new folder must survive a power cut too. The error is ignored because
	// this process may have no right to read the parent.
	_ = Sync(filepath.Join(path, ".."))
	lock, err := os.OpenFile(filepath.Join(path, lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the data folder (Config.DataDir): %w", err)
	}
	if err := lockFile(lock); err != nil {
		lock.Close()
		if errors.Is(err, ErrLocked) {
			return nil, fmt.Errorf("data folder %s %w; stop that node, or choose another Config.DataDir", path, err)
		}
		return nil, fmt.Errorf("lock the data folder %s: %w", path, err)
	}
	return &Dir{Path: path, lock: lock}, nil
}

// HasState reports whether the folder at path has an identity or a store. It takes
// no lock and creates nothing. If the folder cannot be read, Lock says so.
func HasState(path string) bool {
	_, err := os.Lstat(filepath.Join(path, IdentityFile))
	return err == nil || len((&Dir{Path: path}).storeIDs()) > 0
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }

// StorePath returns the folder of the store of the identity with this id.
func (d *Dir) StorePath(id string) string { return filepath.Join(d.Path, storePrefix+id) }

// storeIDs lists the id of every store, whether or not the identity names it.
func (d *Dir) storeIDs() []string {
	ids, _ := fs.Glob(os.DirFS(d.Path), storePrefix+"????????????????")
	for i, name := range ids {
		ids[i] = strings.TrimPrefix(name, storePrefix)
	}
	return ids
}

// RetireStores renames every store but one, so that the operator can see that
// they are unused. It returns the new path of the last, or "" if there is none.
func (d *Dir) RetireStores(keepID string) (retired string) {
	for _, id := range d.storeIDs() {
		if id == keepID {
			continue
		}
		path := filepath.Join(d.Path, replacedPrefix+id)
		if err := os.Rename(d.StorePath(id), path); err == nil {
			retired = path
		}
	}
	return retired
}

// Unusable explains why the folder's contents cannot be used. Unless the cause
// lies elsewhere, the error wraps fsm.ErrDamaged and says what to do.
func (d *Dir) Unusable(cause error) error {
	if errors.Is(cause, fsm.ErrNewerFormat) || errors.Is(cause, fs.ErrPermission) || isDiskFull(cause) {
		return fmt.Errorf("data folder %s: %w", d.Path, cause)
	}
	return fmt.Errorf("data folder %s is %w: %w. If the other nodes have a leader, move the folder away and start this node again: "+
		"it joins as a new member and replaces its old entry. Otherwise run `soe restore` with a backup", d.Path, fsm.ErrDamaged, cause)
}

// WriteFile replaces a file durably. A crash leaves either the old file or the new.
func WriteFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path+".tmp", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}
