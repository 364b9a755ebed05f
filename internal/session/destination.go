package session

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A destination is what a call is for: a target, and perhaps one of its app's endpoints.
// Only the target has ids, so the cache of routes does not grow with the endpoints called.
type destination struct {
	target
	endpoint string // empty for the app's instances
}

func newDestination(address, service string) destination {
	endpoint, app := names.SplitAddress(address)
	return destination{target{app, service}, endpoint}
}

func (d destination) address() string { return names.JoinAddress(d.endpoint, d.app) }

func (d destination) String() string { return d.address() + "/" + d.service }

// check catches the mistakes that need no router to be seen.
func (d destination) check(call *Call) *codedError {
	if err := d.target.check(); err != nil {
		return err
	}
	switch {
	case d.endpoint == "":
		return nil
	case call.Instance != 0:
		return errorf(wire.CodeBadRequest, "%s is an endpoint, which has no instances", excerpt.Quote(d.address()))
	case d.endpoint == names.AllEndpoints && call.Broadcast:
		return nil
	case d.endpoint == names.AllEndpoints:
		return errorf(wire.CodeBadRequest, "%s stands for all the app's endpoints, which only a broadcast can reach", excerpt.Quote(d.address()))
	}
	if err := names.CheckEndpoint(d.endpoint); err != nil {
		return errorf(wire.CodeBadRequest, "%w", err)
	}
	return nil
}

// addSelector gives a call the header that selects its instance. It comes before the user's
// headers, so that it wins over one of the same name.
func (p *pendingCall) addSelector(call *Call) *codedError {
	if p.to.endpoint != "" || call.Instance != 0 {
		return errorf(wire.CodeBadRequest, "a call that selects instances by label cannot name an instance or an endpoint, or be a broadcast")
	}
	if err := names.CheckSelector(call.Select); err != nil {
		return errorf(wire.CodeBadRequest, "select: %w", err)
	}
	p.call.Headers, _ = p.call.Headers.Add(wire.SelectHeader, names.FormatLabels(call.Select)) // it is short
	p.call.Selects = true
	return nil
}

// A Fallback is a post's other target. See client.Fallback.
type Fallback struct {
	App     string
	Service string
	After   time.Duration
}

func (f Fallback) target() target { return target{f.App, f.Service} }

// check says why a call to d cannot have the fallback.
func (f Fallback) check(d destination, durable bool) *codedError {
	if !durable || d.endpoint == "" {
		return errorf(wire.CodeBadRequest, "only a post to an endpoint can have a fallback")
	}
	if endpoint, _ := names.SplitAddress(f.App); endpoint != "" {
		return errorf(wire.CodeBadRequest, "the fallback %s is an endpoint, and must be an app", excerpt.Quote(f.App))
	}
	if err := wire.CheckFallbackAfter(f.After); err != nil {
		return errorf(wire.CodeBadRequest, "%w", err)
	}
	return f.target().check()
}

// resolveCall gives a call the ids of its destination. It may be repeated.
func (s *Session) resolveCall(ctx context.Context, deadline time.Duration, p *pendingCall) *codedError {
	r, err := s.resolve(ctx, deadline, p.to.target, p.call.Flags&wire.FlagWait != 0)
	if err != nil && err.noID && p.to.endpoint != "" {
		r, err = s.resolveUnknownService(ctx, deadline, p.to)
	}
	p.call.App, p.call.Service, p.call.Deadline = r.app, r.service, deadline
	return err
}

// resolveUnknownService is for a call to an endpoint whose service had no id a moment ago.
// Such a call cannot be sent, so presence tells which error the router would have given it.
func (s *Session) resolveUnknownService(ctx context.Context, deadline time.Duration, d destination) (route, *codedError) {
	unknown := errorf(wire.CodeOffline, "no endpoint of %s that provides %s is online", d.app, excerpt.Quote(d.service))
	if d.endpoint == names.AllEndpoints {
		return route{}, unknown
	}
	page, err := s.presence(ctx, deadline, wire.PresenceQuery{App: d.app, Names: []string{d.endpoint}})
	switch {
	case err != nil && err.Code == wire.CodeNotAuthorized:
		return route{}, unknown
	case err != nil:
		err.MaybeRan = false
		return route{}, err
	case !page.Endpoints[0].Online:
		return route{}, errorf(wire.CodeOffline, "endpoint %q is offline", d.address())
	}
	r, err := s.resolve(ctx, deadline, d.target, false) // it may have logged in just now
	if err != nil && err.noID {
		err = errorf(wire.CodeNoService, "%s does not provide %s", d.address(), excerpt.Quote(d.service))
	}
	return r, err
}

// resolveFallback puts the ids of a post's fallback, or the lack of one, before its headers.
// It does nothing for a call that is not a post to an endpoint.
func (s *Session) resolveFallback(ctx context.Context, deadline time.Duration, p *pendingCall) *codedError {
	if p.to.endpoint == "" || p.call.Flags&wire.FlagDurable == 0 {
		return nil
	}
	var ids wire.Fallback
	if p.fallback != (Fallback{}) {
		r, err := s.resolve(ctx, deadline, p.fallback.target(), true)
		if err != nil {
			err.Message = "the fallback: " + err.Message
			return err
		}
		ids = wire.Fallback{App: r.app, Service: r.service, After: p.fallback.After}
	}
	p.call.Headers = ids.Prepend(p.call.Headers)
	return nil
}

// A BroadcastResult is one endpoint's answer to a broadcast, or its error.
type BroadcastResult struct {
	Endpoint string
	Payload  []byte
	Err      error
}

// reachesNobody reports whether the error only says that a broadcast to all endpoints has no
// recipient, because its service has no id. That is no failure.
func (p *pendingCall) reachesNobody(err *codedError) bool {
	return err.Code == wire.CodeOffline && p.to.endpoint == names.AllEndpoints
}

// Broadcast calls every login of an endpoint, or all the endpoints of an app, with one request.
func (s *Session) Broadcast(ctx context.Context, call *Call) ([]BroadcastResult, error) {
	if ctx.Err() != nil {
		return nil, s.export(contextError(ctx))
	}
	p := pendingCalls.Get().(*pendingCall)
	defer p.release()
	if err := s.roundTrip(ctx, p, call); err != nil {
		if p.reachesNobody(err) {
			return nil, nil
		}
		return nil, s.export(err)
	}
	parts, err := wire.ParseBroadcastResults(p.call.Answer)
	if err != nil {
		return nil, s.export(&codedError{Code: CodeBadAnswer, Message: err.Error(), MaybeRan: true})
	}
	results := make([]BroadcastResult, len(parts))
	for i, part := range parts {
		results[i].Endpoint = string(part.Endpoint)
		if part.Kind == wire.KindError {
			failure := fromWire(calls.ParseError(part.Body))
			failure.CallID = call.ID.String()
			results[i].Err = s.export(failure)
		} else {
			results[i].Payload = part.Body
		}
	}
	return results, nil
}
