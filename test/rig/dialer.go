//go:build linux

package rig

import (
	"context"
	"net"
	"slices"
	"sync"
	"syscall"
)

// A Dialer opens connections for clients, and lets a test redirect, refuse or reset
// them. It is safe for concurrent use.
type Dialer struct {
	c *Cluster

	mu    sync.Mutex // guards route and conns
	route func(address string) string
	conns []*net.TCPConn
}

// NewDialer returns a Dialer that connects to whatever address it is given.
func (c *Cluster) NewDialer() *Dialer { return &Dialer{c: c} }

// Route sends later dials to the address that route returns, and refuses them if that is
// empty. A nil route restores direct dialing.
func (d *Dialer) Route(route func(address string) string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.route = route
}

// AllowOnly refuses later dials to any other address.
func (d *Dialer) AllowOnly(allowed string) {
	d.Route(func(address string) string {
		if address != allowed {
			return ""
		}
		return address
	})
}

// Dial has the signature of client.Config.Dialer.
func (d *Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	d.mu.Lock()
	if d.route != nil {
		address = d.route(address)
	}
	d.mu.Unlock()
	if address == "" {
		return nil, syscall.ECONNREFUSED
	}
	conn, err := d.c.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// Setting an option fails only on a closed connection, which need not be kept.
	closed := func(conn *net.TCPConn) bool { return conn.SetNoDelay(true) != nil }
	d.conns = append(slices.DeleteFunc(d.conns, closed), conn.(*net.TCPConn))
	return conn, nil
}

// Reset ends each connection with a TCP reset, and drops what is unsent or unread.
func (d *Dialer) Reset() {
	d.mu.Lock()
	conns := d.conns
	d.conns = nil
	d.mu.Unlock()
	for _, conn := range conns {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
}
