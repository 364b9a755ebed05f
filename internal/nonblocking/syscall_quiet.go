//go:build linux && !race

package nonblocking

import (
	"syscall"
	"unsafe"
)

const supported = true

func read(fd uintptr, p []byte) (int, error) { return transferQuietly(syscall.SYS_READ, fd, p) }

func write(fd uintptr, p []byte, quiet bool) (int, error) {
	if !quiet {
		return syscall.Write(int(fd), p)
	}
	return transferQuietly(syscall.SYS_WRITE, fd, p)
}

// transferQuietly reads or writes a socket that never blocks, and so needs no help from the scheduler.
func transferQuietly(call, fd uintptr, p []byte) (int, error) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), nil
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}
