package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/soe-router/soe/internal/fileaccess"
)

// Inspect returns the identity of the folder at path, or why this process could not use the
// folder. One that does not exist is fine if it could be created.
//
// It takes no lock, not even for a moment, since that could make a starting node fail.
func Inspect(path string) (Identity, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := fileaccess.CheckCreatable(path); err != nil {
			return Identity{}, fmt.Errorf("the data folder (Config.DataDir) %s cannot be created: %w", path, err)
		}
		return Identity{}, nil
	case err != nil:
		return Identity{}, fmt.Errorf("the data folder (Config.DataDir): %w", err)
	case !info.IsDir():
		return Identity{}, fmt.Errorf("the data folder (Config.DataDir) %s is a file", path)
	}
	d := &Dir{Path: path}
	if err := fileaccess.CheckWritable(path); err != nil {
		return Identity{}, d.inaccessible(err)
	}
	id, err := d.ReadIdentity()
	if errors.Is(err, fs.ErrPermission) {
		return Identity{}, d.inaccessible(err)
	} else if err != nil {
		return Identity{}, err
	}
	// A restore that root has made leaves files that the node's user cannot open.
	if err := cmp.Or(fileaccess.CheckFile(filepath.Join(path, lockName)), fileaccess.CheckTree(d.StorePath(id.ID))); err != nil {
		return Identity{}, d.inaccessible(err)
	}
	if err := d.CheckLogExists(id); err != nil {
		return Identity{}, d.Unusable(err)
	}
	return id, nil
}

func (d *Dir) inaccessible(cause error) error {
	return fmt.Errorf("this user cannot write to the data folder (Config.DataDir) %s: %w", d.Path, cause)
}
