//go:build !linux

package tunnel

import "syscall"

// Only Linux is asked about the state of a socket. Elsewhere a reset may overtake the last
// bytes before it, and one that meets a write may be read as a clean end.

func unacknowledged(syscall.Conn) int { return 0 }
func disconnected(syscall.Conn) bool  { return false }
func shutdownWrite(syscall.Conn)      {}
