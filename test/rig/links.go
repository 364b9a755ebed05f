//go:build linux

package rig

import (
	"context"
	"net"
	"slices"
	"sync"
	"syscall"
)

// Links is a dialer for clients that can be steered, and whose connections can
// be reset. It is safe for concurrent use.
type Links struct {
	c     *Cluster
	mu    sync.Mutex
	route func(address string) string
	conns []*net.TCPConn
}

// NewLinks returns links that go where they are asked to.
func (c *Cluster) NewLinks() *Links { return &Links{c: c} }

// Route makes later dials go where route says. For "" they are refused. Nil ends that.
func (l *Links) Route(route func(address string) string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.route = route
}

// Only refuses later dials to any other address.
func (l *Links) Only(allowed string) {
	l.Route(func(address string) string {
		if address != allowed {
			return ""
		}
		return address
	})
}

// Dial is for a client's Config.
func (l *Links) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	l.mu.Lock()
	if l.route != nil {
		address = l.route(address)
	}
	l.mu.Unlock()
	if address == "" {
		return nil, syscall.ECONNREFUSED
	}
	conn, err := l.c.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	closed := func(conn *net.TCPConn) bool { return conn.SetNoDelay(true) != nil }
	l.conns = append(slices.DeleteFunc(l.conns, closed), conn.(*net.TCPConn))
	return conn, nil
}

// Reset ends each connection with a TCP reset, and drops what is unsent or unread.
func (l *Links) Reset() {
	l.mu.Lock()
	conns := l.conns
	l.conns = nil
	l.mu.Unlock()
	for _, conn := range conns {
		_, _ = conn.SetLinger(0), conn.Close()
	}
}
