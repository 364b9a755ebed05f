package client

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/soe-router/soe/internal/session"
)

// A StreamHandler serves one stream, which is closed when it returns: cleanly, or with
// its error. Its context has no deadline, and is cancelled when the stream ends, which
// includes a Close at either end. Bytes that came before can still be read.
type StreamHandler func(ctx context.Context, s *Stream) error

// HandleStream adds a service that takes streams. Each runs on a goroutine of its own,
// outside Config.Window. The name may also have a Handler, for calls. HandleStream panics
// if the handler is nil or the name already takes streams.
//
// The Mux's middleware wraps the opening of a stream, as a call without a payload whose
// Request has Stream set. Its error refuses the stream, and the values that it adds to the
// context reach the handler.
func (m *Mux) HandleStream(name string, handler StreamHandler) {
	if handler == nil {
		panic(fmt.Sprintf("client: the handler of %q is nil", name))
	}
	m.addStreams(name, func(ctx context.Context, req *Request) ([]byte, error) {
		req.acceptStream(ctx, handler.serve)
		return nil, nil
	})
}

// addStreams sets the handler that decides on a service's streams.
func (m *Mux) addStreams(name string, open Handler) {
	s := m.service(name)
	if s.open != nil {
		panic(fmt.Sprintf("client: %q already takes streams", name))
	}
	s.open = open
}

// acceptStream has the request's stream accepted and passed to serve, unless middleware
// still refuses it.
func (r *Request) acceptStream(ctx context.Context, serve func(context.Context, *Stream)) {
	c := r.job.client
	r.job.AcceptStream(ctx, func(ctx context.Context, end *session.Stream) {
		serve(ctx, &Stream{end: end, local: Addr{r.job.Address(), r.Service}, remote: Addr{App: r.Caller()}, request: r, codec: c.codecOrJSON()})
	})
}

// serve runs the handler and closes its stream, even if it panics or ends its goroutine.
func (h StreamHandler) serve(ctx context.Context, s *Stream) {
	var err error = Errorf(ErrPanic, "the handler called runtime.Goexit")
	defer func() {
		if cause := recover(); cause != nil {
			s.request.job.client.logger.Error("SOE stream handler panicked",
				"app", s.local.App, "service", s.local.Service, "panic", cause, "stack", string(debug.Stack()))
			err = Errorf(ErrPanic, "%v", cause)
		}
		_ = s.CloseWithError(err) // the handler may have closed it
	}()
	err = h(ctx, s)
}
