package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/soe-router/soe/internal/httpstream"
)

// HandleHTTP adds a service that answers HTTP requests, from [Client.Transport], from
// "soe forward --http" and from the gateway. Each request is a stream, so what
// [Mux.HandleStream] says holds, and [Client.Shutdown] waits for the requests under way.
//
// A request's RemoteAddr and its header Soe-Caller are [Request.Caller], which the router has
// verified. The handler may flush, read while it writes, send trailers and hijack the
// connection. If it panics, the caller gets an error and never a body that looks whole.
func (m *Mux) HandleHTTP(name string, handler http.Handler) {
	if handler == nil {
		panic(fmt.Sprintf("client: the handler of %q is nil", name))
	}
	m.HandleStream(name, func(ctx context.Context, s *Stream) error {
		req := s.Request()
		id := httpstream.Identity{Caller: req.Caller(), Instance: req.Instance, Service: req.Service, CallID: req.CallID()}
		return httpstream.Serve(ctx, s, id, handler)
	})
}

// Transport returns an http.RoundTripper that sends every request to one service of an app,
// whatever host its URL names. Each request is a stream with the options, so it is balanced
// on its own, outlives the cluster's leader, and is never sent twice.
//
// The request's context bounds the whole exchange. Without a deadline, Config.Timeout bounds
// the wait for an instance. [MaybeRan] tells whether a request that failed may have been handled.
func (c *Client) Transport(app, service string, opts ...CallOption) http.RoundTripper {
	return &transport{client: c, app: app, service: service, opts: opts}
}

type transport struct {
	client       *Client
	app, service string
	opts         []CallOption
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := httpstream.RoundTrip(req, t.open)
	switch {
	case errors.Is(err, httpstream.ErrInvalidRequest):
		return nil, Errorf(ErrBadRequest, "%w", err)
	case errors.Is(err, httpstream.ErrInvalidResponse):
		return nil, ran(Errorf(ErrBadAnswer, "%w", err))
	}
	return response, err
}

func (t *transport) open(ctx context.Context, first []byte) (httpstream.Conn, error) {
	s, err := t.client.openStream(ctx, Call{App: t.app, Service: t.service, Payload: first}, false, t.opts)
	if err != nil {
		return nil, err
	}
	return s, nil
}
