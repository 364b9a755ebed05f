//go:build unix && (!linux || race)

package nonblocking

import "syscall"

// No system call is quiet here. Other systems make them through the C library, and the race
// detector learns from the ordinary ones that a call comes before its answer.

const supported = true

func read(fd uintptr, p []byte) (int, error)          { return syscall.Read(int(fd), p) }
func write(fd uintptr, p []byte, _ bool) (int, error) { return syscall.Write(int(fd), p) }
