package handshake

import (
	"net"
	"testing"
	"time"
)

func TestAFullLimiterClosesItsOldest(t *testing.T) {
	var l Limiter
	oldest, far := net.Pipe()
	l.add(oldest)
	for range MaxPending {
		conn, _ := net.Pipe()
		l.add(conn)
	}
	if err := far.SetDeadline(time.Time{}); err == nil || len(l.pending) != MaxPending {
		t.Errorf("%d wait, and the oldest is open: %t", len(l.pending), err == nil)
	}
}
