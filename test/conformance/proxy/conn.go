package proxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/soe-router/soe/internal/wire"
)

// A conn is one connection of the client, joined to one to a node.
type conn struct {
	number int
	client net.Conn
	// close ends both sides, and does not wait.
	close context.CancelFunc
	// toClientMu is held while a frame is logged and written, so that the client gets
	// frames in the order of the log.
	toClientMu sync.Mutex
	// Nothing passes once either is set. Link.mu guards them.
	silent, cut bool
}

// New returns a link with one seed on loopback for each node's client address.
func New(nodes []string, overWebSocket bool) (*Link, error) {
	l := &Link{nodes: slices.Clone(nodes), changed: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	var listeners []net.Listener
	for range nodes {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return nil, errors.Join(err, l.Close())
		}
		context.AfterFunc(l.ctx, func() { _ = listener.Close() })
		listeners = append(listeners, listener)
		l.addresses = append(l.addresses, listener.Addr().String())
		l.Seeds = append(l.Seeds, textIf(overWebSocket, "ws://")+listener.Addr().String())
	}
	l.Apply(Edit(wire.OpHello, l.hideNodes))
	for seed, listener := range listeners {
		if overWebSocket {
			l.tasks.Go(func() { l.acceptWebSockets(listener, seed) })
		} else {
			l.tasks.Go(func() { l.acceptTCP(listener, seed) })
		}
	}
	return l, nil
}

// hideNodes puts the link's own addresses in a greeting, so that the client cannot go around it.
func (l *Link) hideNodes(hello *wire.Hello) {
	hello.Leader = l.addresses[max(slices.Index(l.nodes, hello.Leader), 0)]
	hello.Nodes = l.addresses
	hello.Placement = slices.DeleteFunc(hello.Placement, func(p wire.Place) bool { return !slices.Contains(l.nodes, p.Address) })
	for i, place := range hello.Placement {
		hello.Placement[i].Address = l.addresses[slices.Index(l.nodes, place.Address)]
	}
}

func (l *Link) acceptTCP(listener net.Listener, seed int) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l.tasks.Go(func() { l.serve(client, client.Close, seed) })
	}
}

// acceptWebSockets does what a gateway does: it carries the same bytes in binary messages.
func (l *Link) acceptWebSockets(listener net.Listener, seed int) {
	_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ws" {
			http.NotFound(w, r)
		} else if socket, err := websocket.Accept(w, r, nil); err == nil {
			l.serve(websocket.NetConn(l.ctx, socket, websocket.MessageBinary), socket.CloseNow, seed)
		}
	}))
}

// serve joins a client's connection to a node, until either ends.
func (l *Link) serve(client net.Conn, closeClient func() error, seed int) {
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = closeClient() })
	c := &conn{client: client, close: cancel}
	address, ok := l.admit(c, seed)
	if !ok {
		return
	}
	node, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = node.Close() })
	var directions sync.WaitGroup
	directions.Go(func() { l.relay(c, node, client, true) })
	directions.Go(func() { l.relay(c, client, node, false) })
	directions.Wait()
}

// admit waits while the link is blocked. It then numbers a connection, and returns its node.
func (l *Link) admit(c *conn, seed int) (node string, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.blocked && l.ctx.Err() == nil {
		changed := l.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-l.ctx.Done():
		}
		l.mu.Lock()
	}
	l.conns = append(l.conns, c)
	c.number = len(l.conns)
	return l.nodes[seed], l.ctx.Err() == nil
}

// stamp gives a frame the next place in the log. l.mu must be held.
func (l *Link) stamp(c *conn, f Frame) Frame {
	f.Seq, f.Conn, f.At = len(l.log)+1, c.number, time.Now()
	return f
}

// relay passes frames in one direction. When src ends it ends the connection, unless that is silent.
func (l *Link) relay(c *conn, dst, src net.Conn, fromClient bool) {
	err := readFrames(src, func(f Frame) {
		f.FromClient = fromClient
		if !fromClient {
			c.toClientMu.Lock()
			defer c.toClientMu.Unlock()
		}
		if raw := l.pass(c, f); raw != nil {
			_, _ = dst.Write(raw) // the other direction notices that dst has ended
		}
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if fromClient && errors.Is(err, wire.ErrMalformed) {
		l.fault = cmp.Or(l.fault, err)
	}
	if !c.silent {
		c.close()
	}
}

// readFrames calls take for each frame, until src ends or breaks the wire format.
func readFrames(src net.Conn, take func(Frame)) error {
	frames := bufio.NewScanner(src)
	frames.Buffer(nil, 2*wire.LargeLength)
	frames.Split(func(in []byte, _ bool) (int, []byte, error) {
		raw, err := wire.Split(in, wire.LargeLength)
		return len(raw), raw, err
	})
	for frames.Scan() {
		f, err := parse(slices.Clone(frames.Bytes()))
		if err != nil {
			return err
		}
		take(f)
	}
	return frames.Err()
}
