package datadir

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

func lockFile(file *os.File) error {
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

// Sync does nothing, because Windows cannot sync a folder.
func Sync(string) error { return nil }

func isDiskFull(err error) bool { return errors.Is(err, windows.ERROR_DISK_FULL) }

// DiskSpace returns the size of the volume that has the path, and how much more
// this process may write to it, both in bytes.
func DiskSpace(path string) (size, free uint64, err error) {
	name, err := windows.UTF16PtrFromString(path)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, &size, nil)
	}
	return size, free, err
}
