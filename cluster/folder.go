package cluster

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/soe-router/soe/fsm"
)

// A data folder holds:
//
//	lock         held while a process uses the folder
//	node.json    the identity
//	raft-<id>/   that identity's log, snapshots and mailboxes
//
// So one rename of node.json switches to a new identity and its store together.
const (
	folderFormat = 1
	identityFile = "node.json"
	storePrefix  = "raft-"
)

var (
	// ErrLocked is the cause when another process uses the data folder.
	ErrLocked = errors.New("is in use by another process")
	// ErrDamaged is the cause when a data folder or a backup cannot be trusted.
	ErrDamaged = fsm.ErrDamaged
)

// An identity belongs to one disk. A node that loses its disk gets a new one,
// because its old one has made promises that it can no longer keep.
type identity struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Name is empty between a restore and the next start.
	Name string `json:"name,omitempty"`
	// Cluster is empty until the node has founded or been admitted to one.
	Cluster string `json:"cluster,omitempty"`
}

func randomID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // documented never to fail
	return hex.EncodeToString(id[:])
}

func isID(text string) bool {
	id, err := hex.DecodeString(text)
	return err == nil && len(id) == 8
}

// A folder is a locked data folder.
type folder struct {
	path string
	lock *os.File
}

func lockFolder(path string) (*folder, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	// A new folder must outlast a power cut too. Its parent may be unreadable.
	_ = syncFolder(filepath.Join(path, ".."))
	lock, err := os.OpenFile(filepath.Join(path, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	}
	if err := lockFile(lock); err != nil {
		lock.Close()
		if errors.Is(err, ErrLocked) {
			return nil, fmt.Errorf("data folder %s %w; stop that node, or choose another --data-dir", path, err)
		}
		return nil, fmt.Errorf("lock the data folder %s: %w", path, err)
	}
	return &folder{path, lock}, nil
}

func (f *folder) unlock() error { return f.lock.Close() }

func (f *folder) storePath(id string) string { return filepath.Join(f.path, storePrefix+id) }

// stores lists the folders of every identity's store.
func (f *folder) stores() []string {
	names, _ := fs.Glob(os.DirFS(f.path), storePrefix+"????????????????")
	for i, name := range names {
		names[i] = filepath.Join(f.path, name)
	}
	return names
}

// readIdentity returns the zero identity for a folder that was never used.
func (f *folder) readIdentity() (id identity, err error) {
	data, err := os.ReadFile(filepath.Join(f.path, identityFile))
	switch {
	case errors.Is(err, fs.ErrNotExist) && len(f.stores()) == 0:
		return id, nil
	case errors.Is(err, fs.ErrNotExist):
		return id, f.refuse(fmt.Errorf("%s is missing", identityFile))
	case err != nil:
		return id, err
	}
	err = json.Unmarshal(data, &id)
	if id.Format > folderFormat {
		return id, f.refuse(fmt.Errorf("it has format %d, this node knows %d: %w", id.Format, folderFormat, fsm.ErrNewerFormat))
	}
	if err != nil || id.Format < 1 || !isID(id.ID) || id.Cluster != "" && !isID(id.Cluster) {
		return id, f.refuse(fmt.Errorf("%s cannot be read", identityFile))
	}
	return id, nil
}

func (f *folder) writeIdentity(id identity) error {
	id.Format = folderFormat
	return writeFile(filepath.Join(f.path, identityFile), func(w io.Writer) error { return json.NewEncoder(w).Encode(id) })
}

// refuse explains why the folder's contents cannot be used, and what to do.
func (f *folder) refuse(cause error) error {
	if errors.Is(cause, fsm.ErrNewerFormat) || errors.Is(cause, fs.ErrPermission) || isDiskFull(cause) {
		return fmt.Errorf("data folder %s: %w", f.path, cause)
	}
	return fmt.Errorf("data folder %s is %w: %w. If the other nodes have a leader, move the folder away and start this node again: "+
		"it joins as a new member and replaces its old entry. Otherwise run `soe restore` with a backup", f.path, ErrDamaged, cause)
}

// writeFile replaces a file, durably and all at once.
func writeFile(path string, write func(io.Writer) error) error {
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
	return syncFolder(filepath.Dir(path))
}
