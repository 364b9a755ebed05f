//go:build linux

package rig

import (
	"io/fs"
	"os"
	"path/filepath"
)

// ReadFiles returns the contents of every file below dir, by path.
func ReadFiles(t T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}
