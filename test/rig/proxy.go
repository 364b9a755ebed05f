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
	next      atomic.Uint64
	swallowed atomic.Bool
	life      context.Context
	end       context.CancelFunc
	tasks     sync.WaitGroup
}

// NewProxy takes the targets in turn, and skips those that refuse. It lasts
// until Close or the end of the test.
func (c *Cluster) NewProxy(targets ...string) *Proxy {
	c.t.Helper()
	p := &Proxy{c: c, targets: targets}
	Must(c.t, c.hub.within(func() (err error) {
		p.listener, err = net.Listen("tcp4", "127.0.0.1:0")
		return err
	}))
	p.Address = p.listener.Addr().String()
	p.life, p.end = context.WithCancel(context.Background())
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

// Swallow makes the proxy pass on nothing more, not even the end of a
// connection. It stops reading, so writes to it soon block.
func (p *Proxy) Swallow() { p.swallowed.Store(true) }

// Close closes the proxy and its connections.
func (p *Proxy) Close() {
	p.end()
	_ = p.listener.Close()
	p.tasks.Wait()
}

func (p *Proxy) serve(front net.Conn) {
	life, end := context.WithCancel(p.life)
	defer end()
	defer front.Close()
	back := p.dial()
	if back == nil {
		return
	}
	defer back.Close()
	p.tasks.Go(func() { p.pipe(back, front, end) })
	p.tasks.Go(func() { p.pipe(front, back, end) })
	<-life.Done()
}

func (p *Proxy) dial() net.Conn {
	ctx, cancel := context.WithTimeout(p.life, 5*time.Second)
	defer cancel()
	first := int(p.next.Add(1))
	for i := range p.targets {
		if conn, err := p.c.Dial(ctx, "tcp", p.targets[(first+i)%len(p.targets)]); err == nil {
			return conn
		}
	}
	return nil
}

func (p *Proxy) pipe(dst, src net.Conn, end func()) {
	for buf := make([]byte, 32<<10); ; {
		n, err := src.Read(buf)
		if p.swallowed.Load() {
			return
		}
		if _, writeErr := dst.Write(buf[:n]); err != nil || writeErr != nil {
			if !p.swallowed.Load() {
				end()
			}
			return
		}
	}
}
