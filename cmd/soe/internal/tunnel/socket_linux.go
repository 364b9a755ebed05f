package tunnel

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// unacknowledged returns how many of the bytes written to conn its peer does not have yet.
func unacknowledged(conn syscall.Conn) (n int) {
	control(conn, func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ) })
	return n
}

// disconnected reports whether conn has failed, or has ended in both directions.
func disconnected(conn syscall.Conn) bool {
	var err error
	control(conn, func(fd int) { _, err = unix.Getpeername(fd) })
	return errors.Is(err, unix.ENOTCONN)
}

// shutdownWrite half-closes file if it is a socket.
func shutdownWrite(file syscall.Conn) {
	control(file, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) })
}

// control calls f with the descriptor of conn, unless that is closed.
func control(conn syscall.Conn, f func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
