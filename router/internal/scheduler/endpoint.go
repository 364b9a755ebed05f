package scheduler

import (
	"fmt"
	"slices"
	"strings"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// An endpoint's session with services is an instance like any other, with a window,
// pending calls and PROBEs. But it is in the pool of its endpoint, and in neither the
// app's pool nor a service's providers. So a call meets only the sessions of the name
// that it is for, and no work of the scheduler visits all of an app's endpoints.

var errNoEndpoints = fmt.Errorf("%w: it names an endpoint, and the login did not list the feature %q", wire.ErrMalformed, wire.FeatureEndpoints)

// An endpoint is one name of an app. It exists while it has a session or a call.
type endpoint struct {
	// firstInstance backs pool.instances while there is one. In a large fleet, each further
	// object that a call visits is a cache miss.
	firstInstance [1]*instance
	pool
	name     string
	sessions int32 // with services or without
	calls    int32 // that point to it
	inFleet  bool  // whether it is in app.fleet
}

// poolOf returns the pool of an endpoint, or the app's own if e is nil.
func (a *app) poolOf(e *endpoint) *pool {
	if e == nil {
		return &a.pool
	}
	return &e.pool
}

// endpointNamed returns the app's endpoint with the name, which it makes if there is none.
// The caller must give it a session or a call.
func (a *app) endpointNamed(name string) *endpoint {
	e := a.endpoints[name]
	if e == nil {
		if a.endpoints == nil {
			a.endpoints = make(map[string]*endpoint)
		}
		e = &endpoint{name: strings.Clone(name)} // the copies lie close together, and so stay in the cache
		e.instances = e.firstInstance[:0]
		a.endpoints[e.name] = e
	}
	return e
}

// joinEndpoint counts a new session of the name.
func (a *app) joinEndpoint(name string) *endpoint {
	e := a.endpointNamed(name)
	e.sessions++
	if !e.inFleet {
		e.inFleet, a.fleet = true, append(a.fleet, e)
	}
	return e
}

// leaveEndpoint undoes joinEndpoint. The calls that wait are placed anew, since they may now fail.
func (a *app) leaveEndpoint(name string) {
	e := a.endpoints[name]
	e.sessions--
	a.ready.TakeAll(&e.unroutable)
	a.shrinkEndpoint(e)
}

// shrinkEndpoint frees what an endpoint needs only while it has calls, and forgets it
// if it has no session either.
func (a *app) shrinkEndpoint(e *endpoint) {
	if e.calls > 0 {
		return
	}
	e.keyQueues, e.affinities = nil, nil
	for _, in := range e.instances {
		in.queue = fairQueue{}
	}
	if e.sessions > 0 {
		return
	}
	delete(a.endpoints, e.name)
	e.inFleet = false
	if len(a.fleet) > 2*len(a.endpoints) {
		// It makes a copy, because broadcasts may be reading the old slice.
		a.fleet = slices.DeleteFunc(slices.Clone(a.fleet), func(e *endpoint) bool { return !e.inFleet })
	}
}

// checkName returns why a request that names an endpoint must be refused, beyond what
// holds for any call, or nil. target.mu must be held.
func (s *Session) checkName(target *app, h wire.Header, e *wire.Envelope) *wire.Error {
	switch {
	case h.ToSn != 0 && h.ToSn != wire.EveryLogin:
		return wire.Errorf(wire.CodeBadRequest, "a call cannot name both an endpoint and an instance")
	case h.ToSn == wire.EveryLogin:
		if refusal := s.checkBroadcast(h, e); refusal != nil || string(e.Endpoint) == names.AllEndpoints {
			return refusal
		}
	case string(e.Endpoint) == names.AllEndpoints:
		return wire.Errorf(wire.CodeBadRequest, "only a broadcast can go to %q", names.JoinAddress(names.AllEndpoints, target.name))
	}
	if target.endpoints[string(e.Endpoint)] != nil {
		return nil
	}
	if err := names.CheckEndpoint(string(e.Endpoint)); err != nil {
		return wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	return nil
}

// address makes a new call one for the endpoint with the name, or a broadcast.
func (a *app) address(c *call, name []byte) {
	if c.header.ToSn == wire.EveryLogin {
		c.broadcast = &broadcast{resent: c.header.Flags&wire.FlagRetry != 0}
	}
	c.endpoint = a.endpoints[string(name)] // this look-up copies no name
	if c.endpoint == nil && string(name) != names.AllEndpoints {
		c.endpoint = a.endpointNamed(string(name))
	}
}

// placeAtEndpoint is place for a call that is for one endpoint.
func (a *app) placeAtEndpoint(b Batch, c *call) {
	e := c.endpoint
	providers := a.providersOf(c)
	switch {
	case len(providers) == 0 && c.waits():
		e.unroutable.PushBack(&c.node, c)
	case e.sessions == 0:
		a.fail(b, c, wire.Errorf(wire.CodeOffline, "%s is offline", a.describeEndpoint(e)))
	case len(providers) == 0:
		a.fail(b, c, wire.Errorf(wire.CodeNoService, "%s does not provide the service", a.describeEndpoint(e)))
	case c.broadcast != nil:
		a.advanceBroadcast(b, c)
	case c.keyed:
		a.placePinned(b, c, nil)
	default:
		a.placeAmong(b, c, providers)
	}
}

// providersOf returns the instances in the call's pool that provide its service, an
// endpoint's newest first. The result is valid until it is next called.
func (a *app) providersOf(c *call) []*instance {
	if c.endpoint == nil {
		return c.service.providers
	}
	a.candidates = a.candidates[:0]
	for _, in := range slices.Backward(c.endpoint.instances) {
		if in.provides(c.service) {
			a.candidates = append(a.candidates, in)
		}
	}
	return a.candidates
}

// idempotent reports whether the endpoint has sessions that provide the service, and all
// have declared it idempotent. What other endpoints declare does not count.
func (e *endpoint) idempotent(svc *service) bool {
	objects := func(in *instance) bool { return in.provides(svc) && !in.declaresIdempotent(svc) }
	return e.provides(svc) && !slices.ContainsFunc(e.instances, objects)
}

// provides reports whether any session of the endpoint, connected or not, provides the service.
func (e *endpoint) provides(svc *service) bool {
	return slices.ContainsFunc(e.instances, func(in *instance) bool { return in.provides(svc) })
}

// endpointDepartedSince is departedSince for a call that is for an endpoint.
func (a *app) endpointDepartedSince(c *call) bool {
	state := a.scheduler.state.Load()
	switch {
	case c.leg != nil:
		return true // a leg is in doubt only if predecessorMayHaveRun
	case state.AppByID(a.id) == nil:
		return !c.isMessage() // the removal of the app took the records of its endpoints with it
	}
	return state.EndpointDeparture(a.id, c.endpoint.name, c.id.Caller) > c.epoch
}

func (a *app) describeEndpoint(e *endpoint) string {
	return fmt.Sprintf("endpoint %q", names.JoinAddress(e.name, a.name))
}

// describe names an instance in an error.
func (a *app) describe(in *instance) string {
	if in.endpoint != nil {
		return a.describeEndpoint(in.endpoint)
	}
	return fmt.Sprintf("instance %d of app %q", in.sn, a.name)
}

// withoutName returns a copy of a valid request that does not name the calling endpoint.
func withoutName(f wire.Frame) wire.Frame {
	e, _ := f.Envelope()
	e.Endpoint = nil
	return wire.AppendCall(nil, f.Header(), &e)
}
