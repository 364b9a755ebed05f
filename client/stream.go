package client

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// ErrReset is the error of a stream whose other end has closed it, for a Write, or has
// given it up without a reason.
const ErrReset Code = wire.CodeReset

// A Stream is a [net.Conn] between a caller and one instance of a provider. Every byte
// arrives once and in order, or the stream ends with an [*Error] that says why. A failover
// is only a pause. Read returns io.EOF only if the other end has finished its bytes.
//
// A stream has no deadline unless one is set, and must be closed.
type Stream struct {
	end           *session.Stream
	local, remote Addr
	request       *Request // nil at the caller's end
	codec         Codec
}

var _ net.Conn = (*Stream)(nil)

// An Addr names one end of a [Stream].
type Addr struct {
	// App is the name of an app, or "NAME@APP" for an endpoint.
	App string
	// Service is empty for the caller's end.
	Service string
}

// Network returns "soe".
func (Addr) Network() string { return "soe" }

// String returns "app/service", or "app" for a caller.
func (a Addr) String() string {
	if a.Service == "" {
		return a.App
	}
	return a.App + "/" + a.Service
}

// OpenStream opens a stream to a service of an app, and returns once an instance has
// accepted it. It takes the options of a call, and fails as a call does. Streams with one
// [OrderKey] go to one instance and are accepted in order, but then run side by side.
//
// ctx, or else Config.Timeout, bounds only the opening. The error is [ErrUnsupported] if
// the cluster or the provider is of a release without streams.
func (c *Client) OpenStream(ctx context.Context, app, service string, opts ...CallOption) (*Stream, error) {
	return c.openStream(ctx, Call{App: app, Service: service}, false, opts)
}

// Dialer returns a function for http.Transport.DialContext and its like, which opens a
// stream whatever network and address it is given.
func (c *Client) Dialer(app, service string, opts ...CallOption) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		s, err := c.OpenStream(ctx, app, service, opts...)
		if err != nil {
			return nil, err
		}
		return s, nil
	}
}

// An opening carries a stream back through the middleware, which passes only bytes.
type opening struct {
	closeWrite bool // whether the call's payload is all that the caller sends
	offer      bool // whether the stream is only offered, for a call's large answer
	stream     *Stream
}

// openStream opens a stream through the middleware. The call's payload is its first bytes.
func (c *Client) openStream(ctx context.Context, call Call, closeWrite bool, opts []CallOption) (*Stream, error) {
	o := &opening{closeWrite: closeWrite}
	call.Stream, call.opening = true, o
	call.apply(opts)
	_, err := c.dispatch(ctx, &call)
	switch {
	case err != nil:
		o.abandon()
		return nil, err
	case o.stream == nil:
		return nil, Errorf(ErrUnsupported, "a middleware answered in place of opening the stream")
	}
	return o.stream, nil
}

// open is the Invoker beneath all middleware for a stream.
func (o *opening) open(ctx context.Context, c *Client, call *session.Call) error {
	o.abandon() // middleware may try again
	end, err := c.session().OpenStream(ctx, call, o.closeWrite)
	if err == nil {
		o.stream = &Stream{end: end, local: Addr{App: c.session().Address()}, remote: Addr{call.App, call.Service}, codec: c.codecOrJSON()}
	}
	return err
}

// abandon gives up a stream that was opened and that the caller will not get.
func (o *opening) abandon() {
	if o.stream != nil {
		_ = o.stream.CloseWithError(Errorf(ErrCanceled, "the caller's middleware gave the stream up"))
		o.stream = nil
	}
}

// Request returns the call that opened the stream, with its verified App and its headers.
// It returns nil at the caller's end.
func (s *Stream) Request() *Request { return s.request }

// Read implements net.Conn. The bytes that came before an error are read first.
func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.end.Read(p)
	return n, s.wrap("read", err)
}

// Write implements net.Conn. It waits while the other end does not read. As with TCP, its
// success does not mean that the bytes have arrived.
func (s *Stream) Write(p []byte) (int, error) {
	n, err := s.end.Write(p)
	return n, s.wrap("write", err)
}

// CloseWrite has the other end read io.EOF after the bytes that were written. This end can still read.
func (s *Stream) CloseWrite() error { return s.wrap("close", s.end.CloseWrite()) }

// Close is CloseWrite, and also drops what has not been read, so that the other end's writes
// fail with [ErrReset]. It does not wait: the written bytes are delivered in the background,
// which [Client.Shutdown] waits for.
func (s *Stream) Close() error { return s.wrap("close", s.end.Close(nil)) }

// CloseWithError is Close, but the other end reads err in place of io.EOF, as a caller gets
// a handler's error. After CloseWrite, only its writes get err. A nil err makes it Close.
func (s *Stream) CloseWithError(err error) error {
	if err == nil {
		return s.Close()
	}
	return s.wrap("close", s.end.Close(toWire(err)))
}

// LocalAddr returns the [Addr] of this end.
func (s *Stream) LocalAddr() net.Addr { return s.local }

// RemoteAddr returns the [Addr] of the other end. At a provider, that is the verified caller.
func (s *Stream) RemoteAddr() net.Addr { return s.remote }

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	if err := s.SetReadDeadline(t); err != nil {
		return err
	}
	return s.SetWriteDeadline(t)
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.wrap("set", s.end.SetReadDeadline(t)) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.wrap("set", s.end.SetWriteDeadline(t)) }

// wrap gives the errors that any connection has the form that package net gives them.
func (s *Stream) wrap(op string, err error) error {
	if !errors.Is(err, net.ErrClosed) && !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return &net.OpError{Op: op, Net: s.local.Network(), Source: s.local, Addr: s.remote, Err: err}
}
