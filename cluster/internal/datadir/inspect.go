package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Inspect returns the identity of the folder at path, or why this process could not use the
// folder. One that does not exist is fine if it could be created.
//
// It takes no lock, not even for a moment, since that could make a starting node fail.
func Inspect(path string) (Identity, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := checkCreatable(path); err != nil {
			return Identity{}, fmt.Errorf("the data folder (Config.DataDir) %s cannot be created: %w", path, err)
		}
		return Identity{}, nil
	case err != nil:
		return Identity{}, fmt.Errorf("the data folder (Config.DataDir): %w", err)
	case !info.IsDir():
		return Identity{}, fmt.Errorf("the data folder (Config.DataDir) %s is a file", path)
	}
	d := &Dir{Path: path}
	if err := checkWritable(path); err != nil {
		return Identity{}, d.inaccessible(err)
	}
	id, err := d.ReadIdentity()
	if errors.Is(err, fs.ErrPermission) {
		return Identity{}, d.inaccessible(err)
	} else if err != nil {
		return Identity{}, err
	}
	if err := checkTreeWritable(filepath.Join(path, lockName), d.StorePath(id.ID)); err != nil {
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

// checkCreatable fails unless the nearest existing folder above a missing path is writable.
func checkCreatable(path string) error {
	for {
		if _, err := os.Lstat(path); err == nil {
			return checkWritable(path) // This also fails for a link that leads nowhere.
		} else if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
			return err
		}
		path = filepath.Dir(path)
	}
}

// checkTreeWritable fails if anything at or below the paths is not writable, as after a
// restore that root has made. It passes over what is missing, since a running node deletes files.
func checkTreeWritable(roots ...string) error {
	for _, root := range roots {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err == nil {
				err = checkWritable(path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
