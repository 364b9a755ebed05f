// Package handshake bounds the connections to the peer port and the gossip port
// that have not yet proved that they know the cluster key.
package handshake

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/wait"
)

// MaxPending is how many such connections one port keeps open.
const MaxPending = 256

// acceptRetry is the pause after a failed Accept, as when no file can be opened.
const acceptRetry = 50 * time.Millisecond

// A Limiter tracks a port's unauthenticated connections. When it is full it
// closes the oldest, so that idle connections cannot keep a real peer out. The
// zero Limiter is ready to use.
type Limiter struct {
	mu      sync.Mutex // guards pending
	pending []net.Conn // the oldest first
}

// Serve accepts connections and passes each to handle, until the listener is
// closed. A connection counts against the limit until it is given to Release.
func (l *Limiter) Serve(ctx context.Context, listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			l.add(conn)
			handle(conn)
		} else if errors.Is(err, net.ErrClosed) || !wait.Sleep(ctx, acceptRetry) {
			return
		}
	}
}

// Release stops tracking a connection that has authenticated or been closed.
func (l *Limiter) Release(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = slices.DeleteFunc(l.pending, func(other net.Conn) bool { return other == conn })
}

func (l *Limiter) add(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == MaxPending {
		l.pending[0].Close()
		l.pending = slices.Delete(l.pending, 0, 1)
	}
	l.pending = append(l.pending, conn)
}
