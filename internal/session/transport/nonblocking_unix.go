//go:build unix

package transport

import (
	"net"
	"syscall"
)

// A nonblockingWriter writes what a socket takes without waiting. It lets a
// caller write its own call, and so saves waking another goroutine.
type nonblockingWriter struct {
	raw  syscall.RawConn       // nil if the stream is not plain TCP
	try  func(fd uintptr) bool // made once, so that a write allocates nothing
	data []byte                // try's input
	n    int                   // try's result
}

func (w *nonblockingWriter) init(stream net.Conn) {
	// A wrapper may do more in its Write, so only the plain type will do.
	tcp, ok := stream.(*net.TCPConn)
	if !ok {
		return
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return
	}
	w.raw = raw
	w.try = func(fd uintptr) bool {
		w.n, _ = syscall.Write(int(fd), w.data)
		return true
	}
}

func (w *nonblockingWriter) usable() bool { return w.raw != nil }

// write returns how much it wrote. An error is left for the write of the rest to find.
func (w *nonblockingWriter) write(data []byte) int {
	w.data, w.n = data, 0
	_ = w.raw.Write(w.try)
	w.data = nil
	return max(w.n, 0)
}
