//go:build unix

package fileaccess

import (
	"os"
	"syscall"
)

// CheckWritable fails unless this process may write to the existing file or folder.
func CheckWritable(path string) error {
	const write = 0x2 // W_OK, which package syscall lacks
	if err := syscall.Access(path, write); err != nil {
		return &os.PathError{Op: "access", Path: path, Err: err}
	}
	return nil
}
