package session

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// SetWindow changes how many calls the instance takes at once, and waits until
// the router knows. If ctx ends first, the router is still told, later.
func (s *Session) SetWindow(ctx context.Context, window int) error {
	if window < 0 || window > wire.MaxWindow {
		return s.export(errorf(wire.CodeBadRequest, "the window, %d, is not between 0 and %d", window, wire.MaxWindow))
	}
	if len(s.cfg.Services) == 0 {
		return s.export(errorf(wire.CodeBadRequest, "a client without services has no window"))
	}
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	if s.draining {
		return s.export(errorf(CodeClosed, "the client is shutting down"))
	}
	s.window = window
	s.tables.Provider.SetWindow(window)
	return s.export(s.sendWindow(ctx, s.now+timeout))
}

// sendWindow sends the current window and waits for the answer, through any
// failover. Giving up loses nothing, because every login states the window too.
func (s *Session) sendWindow(ctx context.Context, deadline time.Duration) *codedError {
	for {
		if !s.tables.Attached() {
			if err := s.awaitChange(ctx, deadline); err != nil {
				return err
			}
			continue
		}
		// The router does not count WINDOW towards its limit on requests, so this
		// need not wait for room.
		r := s.sendRequest(wire.OpWindow, wire.Window{Window: s.window})
		if err := s.await(ctx, deadline, r.done); err != nil {
			return err
		}
		if !r.dropped {
			return r.err
		}
	}
}
