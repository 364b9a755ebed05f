//go:build !linux && !darwin

package socket

import (
	"log/slog"
	"net"
)

// Without netpoll, every connection takes the net.Conn path.
type pollers struct{}

func startPollers(int, *slog.Logger) (*pollers, error) { return &pollers{}, nil }

func (*pollers) link(c *Conn, tcp *net.TCPConn) (link, error) { return newStreamLink(c, tcp) }

func (*pollers) stop() {}

// Without a write that cannot wait, the writing goroutine does them all.
type directWriter struct{}

func newDirectWriter(net.Conn) (*directWriter, error) { return &directWriter{}, nil }

func (*directWriter) write(*queue) (int, error) { return 0, nil }
