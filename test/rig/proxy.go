//go:build linux

package rig

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Proxy is a TCP load balancer that can become a black hole.
type Proxy struct {
	// Address is where it listens.
	Address string

	c         *Cluster
	listener  net.Listener
	targets   []string
	next      atomic.Uint64 // counts connections, to pick their first target
	blackHole atomic.Bool
	ctx       context.Context // ends with Close
	cancel    context.CancelFunc
	tasks     sync.WaitGroup
}

// NewProxy starts a proxy that uses the targets round-robin and skips those that refuse.
// It runs until Close or the end of the test.
func (c *Cluster) NewProxy(targets ...string) *Proxy {
	c.t.Helper()
	p := &Proxy{c: c, targets: targets}
	Must(c.t, c.clientNS.do(func() (err error) {
		p.listener, err = net.Listen("tcp4", "127.0.0.1:0")
		return err
	}))
	p.Address = p.listener.Addr().String()
	p.ctx, p.cancel = context.WithCancel(context.Background())
	c.t.Cleanup(p.Close)
	p.tasks.Go(func() {
		for {
			conn, err := p.listener.Accept()
			if err != nil {
				return
			}
			p.tasks.Go(func() { p.serve(conn) })
		}
	})
	return p
}

// BlackHole makes the proxy forward nothing more, not even the end of a connection. It
// also stops reading, so writes to it soon block.
func (p *Proxy) BlackHole() { p.blackHole.Store(true) }

// Close closes the proxy and its connections.
func (p *Proxy) Close() {
	p.cancel()
	_ = p.listener.Close()
	p.tasks.Wait()
}

// serve joins one client's connection to a target, until either side ends.
func (p *Proxy) serve(downstream net.Conn) {
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer downstream.Close()
	upstream := p.dial()
	if upstream == nil {
		return
	}
	defer upstream.Close()
	p.tasks.Go(func() { p.pipe(upstream, downstream, cancel) })
	p.tasks.Go(func() { p.pipe(downstream, upstream, cancel) })
	<-ctx.Done()
}

// dial connects to the next target that accepts. It returns nil if none does.
func (p *Proxy) dial() net.Conn {
	ctx, cancel := context.WithTimeout(p.ctx, 5*time.Second)
	defer cancel()
	first := int(p.next.Add(1))
	for i := range p.targets {
		if conn, err := p.c.Dial(ctx, "tcp", p.targets[(first+i)%len(p.targets)]); err == nil {
			return conn
		}
	}
	return nil
}

// pipe copies src to dst, and calls cancel when either fails. In a black hole it stops
// without doing so, which leaves both connections open.
func (p *Proxy) pipe(dst, src net.Conn, cancel func()) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		if p.blackHole.Load() {
			return
		}
		if _, writeErr := dst.Write(buf[:n]); err != nil || writeErr != nil {
			if !p.blackHole.Load() {
				cancel()
			}
			return
		}
	}
}
