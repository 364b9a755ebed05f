package scheduler

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/wire"
)

// An OPEN is a call in all but three things. It counts against the limits on streams,
// it never runs twice, and it goes only to an instance that has wire.FeatureStreams.

var errNoStreams = fmt.Errorf("%w: it belongs to a stream, and the login did not list the feature %q", wire.ErrMalformed, wire.FeatureStreams)

// opens reports whether the call opens a stream.
func (c *call) opens() bool { return c.header.Kind == wire.KindOpen }

// checkOpen returns why an OPEN must be refused, beyond what holds for any call, or nil.
// A resent one is not held to the limit, since its stream may be open already.
func (s *Session) checkOpen(target *app, h wire.Header) *wire.Error {
	if h.Flags&wire.FlagDurable != 0 {
		return wire.Errorf(wire.CodeBadRequest, "a stream cannot go through a mailbox")
	}
	if h.Flags&wire.FlagRetry != 0 {
		return nil
	}
	limit := s.app.scheduler.limits.AppStreams
	for _, a := range [...]*app{s.app, target} {
		if a.openStreams.Load() >= int64(limit) {
			return wire.Errorf(wire.CodeOverloaded, "app %q has %d open streams, which is its limit", a.name, limit)
		}
		if s.hasShareOfStreams() && a.openStreams.Load() >= int64(limit/2) {
			return overShareOfStreams(a)
		}
	}
	return nil
}

// partlyWithoutStreams reports whether any provider is known to have no streams.
func (svc *service) partlyWithoutStreams() bool {
	return slices.ContainsFunc(svc.providers, func(in *instance) bool { return in.noStreams })
}

// divertOpen deals with an OPEN whose turn has come at an instance without streams.
func (a *app) divertOpen(b Batch, c *call) {
	if c.pinned() {
		a.failWithoutStreams(b, c)
	} else {
		a.makeReady(c)
	}
}

func (a *app) failWithoutStreams(b Batch, c *call) {
	a.fail(b, c, wire.Errorf(wire.CodeUnsupported, "the provider in app %q uses a client that has no streams; upgrade it", a.name))
}
