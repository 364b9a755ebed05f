//go:build !unix

package client

import "net"

// A quickWriter is never usable where a socket cannot be written without waiting.
type quickWriter struct{}

func (*quickWriter) init(net.Conn)    {}
func (*quickWriter) usable() bool     { return false }
func (*quickWriter) write([]byte) int { return 0 }
