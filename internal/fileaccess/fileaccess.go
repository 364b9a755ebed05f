// Package fileaccess tells whether this process may write to a path, without opening or
// creating anything. A check of a configuration can then run beside the node that uses the files.
package fileaccess

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// CheckFile fails unless the file at path could be opened for writing, or created in its folder.
func CheckFile(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return CheckWritable(filepath.Dir(path))
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a folder", path)
	}
	return CheckWritable(path)
}

// CheckCreatable fails unless a missing folder could be created, with any that are missing above it.
func CheckCreatable(path string) error {
	for {
		if _, err := os.Lstat(path); err == nil {
			return CheckWritable(path) // This also fails for a link that leads nowhere.
		} else if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
			return err
		}
		path = filepath.Dir(path)
	}
}

// CheckTree fails if anything at or below root is not writable. It passes over what is
// missing, since another process may be deleting files.
func CheckTree(root string) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = CheckWritable(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}
