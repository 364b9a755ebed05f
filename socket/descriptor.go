//go:build linux || darwin

package socket

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A descriptor is a non-blocking socket. Its system calls cannot block, so they
// are made without telling Go's scheduler, which is cheaper.
type descriptor int

// duplicate returns a second descriptor for the socket of tcp. It stays open
// when tcp is closed.
func duplicate(tcp *net.TCPConn) (descriptor, error) {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	var dup int
	controlErr := raw.Control(func(fd uintptr) { dup, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if controlErr != nil {
		return 0, controlErr
	}
	return descriptor(dup), os.NewSyscallError("fcntl", err)
}

// Read returns 0 and no error when there is nothing to read yet.
func (d *descriptor) Read(p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, uintptr(*d), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	if errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return syscallResult("read", n, errno)
}

// write offers the socket the front of q, in one system call.
func (d descriptor) write(q *queue) (int, error) {
	var parts [16]syscall.Iovec
	count := 0
	for k, skip := q.head, q.written; k != nil && count < len(parts); k, skip = k.next, 0 {
		parts[count].Base = &k.buf[skip]
		parts[count].SetLen(len(k.buf) - skip)
		count++
	}
	n, _, errno := syscall.RawSyscall(syscall.SYS_WRITEV, uintptr(d), uintptr(unsafe.Pointer(&parts)), uintptr(count))
	return syscallResult("write", n, errno)
}

// syscallResult converts the result of a read or write. A socket that is not
// ready gives 0 bytes and no error.
func syscallResult(call string, n uintptr, errno syscall.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case syscall.EAGAIN, syscall.EINTR:
		return 0, nil
	default:
		return 0, os.NewSyscallError(call, errno)
	}
}

// A directWriter writes to a net.Conn's socket without blocking, which saves a
// hand-off to the writing goroutine. Conn.writeMu guards it.
type directWriter struct {
	raw syscall.RawConn
	try func(fd uintptr) // made once, since a closure per write would allocate

	// These are the argument and the results of try.
	q   *queue
	n   int
	err error
}

// newDirectWriter returns nil unless nc is a bare socket. A wrapper may expose
// the socket too, but its Write must not be bypassed.
func newDirectWriter(nc net.Conn) (*directWriter, error) {
	tcp, ok := nc.(*net.TCPConn)
	if !ok {
		return nil, nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	w := &directWriter{raw: raw}
	w.try = func(fd uintptr) { w.n, w.err = descriptor(fd).write(w.q) }
	return w, nil
}

// write offers the socket the front of q, and returns how many bytes it took.
func (w *directWriter) write(q *queue) (int, error) {
	w.q = q
	if err := w.raw.Control(w.try); err != nil {
		return 0, err
	}
	return w.n, w.err
}
