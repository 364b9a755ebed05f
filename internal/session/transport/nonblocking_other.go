//go:build !unix

package transport

import "net"

// A nonblockingWriter is never usable where a socket cannot be written without waiting.
type nonblockingWriter struct{}

func (*nonblockingWriter) init(net.Conn)    {}
func (*nonblockingWriter) usable() bool     { return false }
func (*nonblockingWriter) write([]byte) int { return 0 }
