//go:build unix

package client

import (
	"net"
	"syscall"
)

// A quickWriter writes what a socket takes without waiting.
type quickWriter struct {
	raw  syscall.RawConn
	try  func(fd uintptr) bool // made once, so that a write allocates nothing
	data []byte
	n    int
}

func (w *quickWriter) init(stream net.Conn) {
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

func (w *quickWriter) usable() bool { return w.raw != nil }

// write returns how much it wrote. An error is left for the write of the rest to find.
func (w *quickWriter) write(data []byte) int {
	w.data, w.n = data, 0
	_ = w.raw.Write(w.try)
	w.data = nil
	return max(w.n, 0)
}
