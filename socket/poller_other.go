//go:build !linux && !darwin

package socket

import (
	"net"
	"runtime/debug"
)

// A pollerGroup is empty on this system, where every connection is served as a net.Conn.
type pollerGroup struct{}

func startPollers(Config, *debug.BuildInfo) (*pollerGroup, error) { return &pollerGroup{}, nil }

func (*pollerGroup) newTransport(c *Conn, tcp *net.TCPConn) (transport, error) {
	return newNetConnTransport(c, tcp)
}

func (*pollerGroup) stop() {}

func (*pollerGroup) awaitRounds() {}

// A directWriter writes nothing on this system, which leaves all output to the
// connection's writing goroutine.
type directWriter struct{}

func newDirectWriter(net.Conn) (*directWriter, error) { return &directWriter{}, nil }

func (*directWriter) write(*queue) (int, error) { return 0, nil }
