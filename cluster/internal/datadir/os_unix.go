//go:build unix

package datadir

import (
	"errors"
	"os"
	"syscall"
)

func lockFile(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

// Sync makes the creation, renaming and removal of a folder's files durable.
func Sync(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// DiskSpace returns the size of the file system that has the path, and how much more
// this process may write to it, both in bytes.
func DiskSpace(path string) (size, free uint64, err error) {
	var disk syscall.Statfs_t
	err = syscall.Statfs(path, &disk)
	freeBlocks := uint64(max(disk.Bavail, 0)) //nolint:unconvert // It is signed on FreeBSD.
	if os.Geteuid() == 0 {
		freeBlocks = disk.Bfree // This includes the blocks that are reserved for root.
	}
	return disk.Blocks * uint64(disk.Bsize), freeBlocks * uint64(disk.Bsize), err
}
