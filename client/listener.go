package client

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// Listen adds a service that takes streams, and returns a listener for them, such as
// http.Serve and grpc.Server.Serve need. Each connection is a [*Stream], which whoever
// accepts it must close. Listen panics if the name already takes streams.
//
// Streams that wait for Accept count against Config.MaxStreams. The listener closes by
// itself once every client that was dialed with the Mux is closed. While it is closed,
// streams are refused with [ErrUnavailable].
func (m *Mux) Listen(name string) net.Listener {
	l := &listener{service: name, streams: make(chan *Stream), closed: make(chan struct{})}
	m.addStreams(name, l.open)
	m.listeners = append(m.listeners, l)
	return l
}

// A listener hands the streams of one service to Accept.
type listener struct {
	service   string
	streams   chan *Stream
	closed    chan struct{}
	closeOnce sync.Once
	clients   atomic.Int32           // those that were dialed with it and are not closed
	app       atomic.Pointer[string] // of the last of them, or nil before the first
}

// follow keeps the listener open for as long as the client is.
func (l *listener) follow(c *Client) {
	l.clients.Add(1)
	address := c.session().Address()
	l.app.Store(&address)
	go func() {
		select {
		case <-c.session().Done():
		case <-l.closed:
		}
		if l.clients.Add(-1) == 0 {
			_ = l.Close()
		}
	}()
}

// open is the Handler for the opening of a stream.
func (l *listener) open(ctx context.Context, req *Request) ([]byte, error) {
	select {
	case <-l.closed:
		return nil, l.refusal()
	default:
		req.acceptStream(ctx, l.offer)
		return nil, nil
	}
}

// offer waits until Accept takes the stream. It does so even if the stream has ended,
// because a caller that writes and closes at once expects its bytes to be read.
func (l *listener) offer(_ context.Context, s *Stream) {
	select {
	case l.streams <- s:
	case <-l.closed:
		_ = s.CloseWithError(l.refusal())
	}
}

func (l *listener) refusal() error {
	return Errorf(ErrUnavailable, "the provider has closed its listener for %q", l.service)
}

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.streams:
		return s, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "accept", Net: Addr{}.Network(), Addr: l.Addr(), Err: net.ErrClosed}
	}
}

// Close implements net.Listener. The streams that were accepted go on.
func (l *listener) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

// Addr implements net.Listener. Its App is empty until a client has been dialed.
func (l *listener) Addr() net.Addr {
	addr := Addr{Service: l.service}
	if app := l.app.Load(); app != nil {
		addr.App = *app
	}
	return addr
}
