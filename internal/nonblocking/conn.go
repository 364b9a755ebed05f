// Package nonblocking saves the wake-ups of threads that package net causes on a connection with
// one message at a time. They take longer than the message's own work.
package nonblocking

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
)

// A Conn is a TCP connection that can also be written without waiting, so that a goroutine
// can send its own message and need not wake a writer. One goroutine may read while another writes.
type Conn struct {
	*net.TCPConn
	raw         syscall.RawConn
	quiet       atomic.Bool
	read, write operation

	severalProcessors bool
}

// An operation is a system call with its argument and its results. It is made once for a
// connection, so that a call allocates nothing.
type operation struct {
	try  func(fd uintptr) (done bool)
	data []byte
	n    int
	err  error
}

// New returns nil unless nc is plain TCP on Unix. A wrapper may do more in its Read and Write.
func New(nc net.Conn) *Conn {
	tcp, ok := nc.(*net.TCPConn)
	if !ok || !supported {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	c := &Conn{TCPConn: tcp, raw: raw, severalProcessors: runtime.GOMAXPROCS(0) > 1}
	c.read.try = func(fd uintptr) bool {
		c.read.n, c.read.err = read(fd, c.read.data)
		return !errors.Is(c.read.err, syscall.EAGAIN)
	}
	c.write.try = func(fd uintptr) bool {
		c.write.n, c.write.err = write(fd, c.write.data, c.quiet.Load())
		return true
	}
	return c
}

// SetQuiet says whether Read and TryWrite make their system calls without telling Go's scheduler.
// An ordinary call wakes the runtime's monitor thread if the program was idle, which is a third of
// its work for a message. That thread is what preempts goroutines, and it otherwise sleeps until
// the next timer. So a connection may be quiet only while its messages cannot keep every processor
// busy for long. With one processor it never is.
func (c *Conn) SetQuiet(quiet bool) {
	if quiet != c.quiet.Load() {
		c.quiet.Store(quiet && c.severalProcessors)
	}
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	if !c.quiet.Load() || len(p) == 0 {
		return c.TCPConn.Read(p)
	}
	r := &c.read
	r.data = p
	err := c.raw.Read(r.try)
	r.data = nil
	switch {
	case err != nil:
		return 0, err
	case r.err != nil:
		return 0, &net.OpError{Op: "read", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError("read", r.err)}
	case r.n == 0:
		return 0, io.EOF
	}
	return r.n, nil
}

// TryWrite writes as much as the socket takes at once, and returns how much that was. It leaves
// any error for the Write of the rest to report.
func (c *Conn) TryWrite(p []byte) int {
	w := &c.write
	w.data, w.n = p, 0
	_ = c.raw.Write(w.try)
	w.data = nil
	return max(w.n, 0)
}
