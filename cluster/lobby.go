package cluster

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// maxStrangers bounds the connections on a port that have not proved the key.
const maxStrangers = 256

// A lobby holds such connections. When it is full the oldest is closed, so idle
// strangers cannot keep a real peer out.
type lobby struct {
	mu      sync.Mutex
	waiting []net.Conn
}

func (l *lobby) enter(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == maxStrangers {
		l.waiting[0].Close()
		l.waiting = slices.Delete(l.waiting, 0, 1)
	}
	l.waiting = append(l.waiting, conn)
}

func (l *lobby) leave(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other net.Conn) bool { return other == conn })
}

// admitAll lets connections in until the listener is closed.
func (l *lobby) admitAll(ctx context.Context, listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err == nil {
			l.enter(conn)
			handle(conn)
		} else if errors.Is(err, net.ErrClosed) || !sleep(ctx, 50*time.Millisecond) {
			return
		}
	}
}
