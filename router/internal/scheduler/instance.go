package scheduler

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// An instance is a session that provides services. Its app's lock guards it.
type instance struct {
	// The fields that leastLoaded reads come first, so that they share a cache line.
	conn     Conn // nil while detached
	window   int  // how many calls it takes at once
	inFlight int  // the number of pending calls
	bytes    int  // of the pending calls, except the abandoned ones that have left the output
	maxBytes int
	streams  atomic.Int64 // its bindings, which change without the app's lock

	session  uint64
	endpoint *endpoint // nil if it has a number
	profile  *profile  // nil unless it has a number
	sn       uint8
	several  bool // whether it may stand beside other sessions of its endpoint
	ended    bool
	// These say that its latest connection came from a client without wire.FeatureStreams,
	// or without wire.FeatureEndpoints.
	noStreams, noNames bool
	hasAbandoned       bool // whether it is in app.withAbandoned
	// ownQueueFirst flips with each call that it takes from a queue; see popFor.
	ownQueueFirst bool

	offers    []offer         // in order of id
	fewOffers [4]offer        // backs offers if they fit, which saves each call a cache miss
	pending   list.List[call] // in the order dispatched
	queue     fairQueue       // the calls that wait for this instance alone
	probe     probe
	departure departure

	sentAhead   int // the pending calls that wait behind another with their key
	keyedBytes  int // the payloads of the pending calls with a key
	unsentBytes int // the part of bytes that belongs to abandoned calls
}

// An offer is a service as one instance provides it.
type offer struct {
	id         int16
	idempotent bool
}

// accepting reports whether the instance takes new calls, now or when it has room.
func (in *instance) accepting() bool { return in.conn != nil && in.window > 0 }

// setWindow changes the window, unless the instance is leaving. A slow start reduces it.
func (in *instance) setWindow(window int) {
	if in.departure.leaving {
		window = 0
	}
	if p := in.profile; p != nil {
		p.fullWindow = window
		window = p.reducedWindow()
	}
	in.window = window
}

// changeWindow is setWindow, with all that follows from it for the waiting calls.
func (a *app) changeWindow(b Batch, in *instance, window int) {
	wasAccepting := in.accepting()
	in.setWindow(window)
	if in.accepting() != wasAccepting {
		a.noteChanged(b, in)
	}
	a.rebalance(b, in)
}

func (in *instance) hasRoom() bool {
	return in.conn != nil && in.inFlight < in.window && in.bytes < in.maxBytes
}

// load counts the instance's calls and streams. Only the calls take room in its window.
func (in *instance) load() int64 { return int64(in.inFlight) + in.streams.Load() }

// lessLoadedThan compares the shares of two windows that are in use, without dividing.
func (in *instance) lessLoadedThan(other *instance) bool {
	return in.load()*int64(other.window) < other.load()*int64(in.window)
}

// offerOf returns the instance's offer of a service, which may be nil.
func (in *instance) offerOf(svc *service) (_ offer, found bool) {
	i, found := in.offerIndex(svc)
	if !found {
		return offer{}, false
	}
	return in.offers[i], true
}

func (in *instance) offerIndex(svc *service) (i int, found bool) {
	if svc == nil {
		return 0, false
	}
	return slices.BinarySearchFunc(in.offers, svc.id, func(o offer, id int16) int { return cmp.Compare(o.id, id) })
}

func (in *instance) provides(svc *service) bool {
	_, found := in.offerOf(svc)
	return found
}

func (in *instance) declaresIdempotent(svc *service) bool {
	o, _ := in.offerOf(svc)
	return o.idempotent
}

// addInstance adds the instance of a new session, which starts detached, to the pool of
// its endpoint, or to the app's own if e is nil.
func (a *app) addInstance(b Batch, record *fsm.Session, e *endpoint, inherited bool) *instance {
	in := &instance{
		session: record.ID, endpoint: e, sn: record.Sn, several: record.Several, maxBytes: a.scheduler.limits.InstanceBytes,
		departure: departure{inherited: inherited},
	}
	in.offers = slices.Grow(in.fewOffers[:0], len(record.Services))
	for _, o := range record.Services {
		in.offers = append(in.offers, offer{o.ID, o.Idempotent})
	}
	slices.SortFunc(in.offers, func(x, y offer) int { return cmp.Compare(x.id, y.id) })
	if e != nil {
		for _, o := range in.offers {
			a.services[o.id].endpointProviders++
		}
		e.instances = append(e.instances, in)
		if len(e.instances) > 1 {
			e.firstInstance[0] = nil // the slice has moved, and the array must not keep an old session alive
		}
		return in
	}
	a.addProfile(b, in, record, inherited)
	for _, o := range in.offers {
		svc := a.services[o.id]
		svc.setProviders(append(svc.providers, in))
	}
	i, _ := slices.BinarySearchFunc(a.instances, in.sn, compareSn)
	a.instances = slices.Insert(a.instances, i, in)
	a.noteChanged(b, in)
	return in
}

// setProviders replaces the providers, and works out whether the service is idempotent.
func (svc *service) setProviders(providers []*instance) {
	svc.providers = providers
	if len(providers) > 0 {
		svc.declared = true
		svc.idempotent = !slices.ContainsFunc(providers, func(in *instance) bool { return !in.declaresIdempotent(svc) })
	}
}

// connect gives an instance a connection. A provider that resumes gets its
// pending calls again, in order, except those that were given up meanwhile
// (failover rule 6).
func (a *app) connect(b Batch, in *instance, conn Conn, window int) {
	a.expire(b)
	in.conn = conn
	in.setWindow(window)
	a.noteConnected(b, in)
	for c := range in.pending.All {
		if c.abandoned {
			sendCancel(b, c, in)
			a.discard(c)
		} else {
			c.header.Flags |= wire.FlagRetry
			a.sendRequest(b, c)
		}
	}
	in.probe.restart()
	in.sendProbe(b)
	a.rebalance(b, in)
}

// disconnect takes an instance's connection away. A detached provider keeps its
// pending calls (failover rule 6), except the idempotent ones that any instance
// may run (failover rule 8).
func (a *app) disconnect(b Batch, in *instance) {
	in.conn = nil
	a.noteDisconnected(b, in)
	for c := range in.pending.All {
		if !c.abandoned && c.reroutable() {
			a.reroute(c)
		}
	}
	a.stopProbing(b, in, (*call).reroutable)
	a.rebalance(b, in)
}

// rebalance places anew the waiting calls that a change of the instance's
// connection or window can affect.
func (a *app) rebalance(b Batch, in *instance) {
	if !in.accepting() {
		in.queue.drainTo(&a.ready)
		return
	}
	a.fillWindow(b, in)
	a.ready.TakeAll(&a.poolOf(in.endpoint).unroutable)
}

// removeInstance removes an instance whose session has ended. It may have run its
// pending calls, so they fail with outcome_unknown (failover rule 6), unless they
// are idempotent (failover rule 8).
func (a *app) removeInstance(b Batch, in *instance) {
	in.conn, in.ended = nil, true
	for c := range in.pending.All {
		if !c.abandoned && c.idempotent() {
			a.reroute(c)
			continue
		}
		if !c.abandoned {
			a.fail(b, c, wire.Errorf(wire.CodeOutcomeUnknown, "%s had the call when its session ended", a.describe(in)))
		}
		a.discard(c)
	}
	if in.profile != nil {
		a.departedCounts.addDeparted(a.statsOfInstance(in))
	}
	a.stopProbing(b, in, func(*call) bool { return true })
	in.queue.drainTo(&a.ready)

	departed := func(other *instance) bool { return other == in }
	p := a.poolOf(in.endpoint)
	p.instances = slices.DeleteFunc(p.instances, departed)
	for _, o := range in.offers {
		svc := a.services[o.id]
		svc.lastUsed = b.Now()
		if in.endpoint != nil {
			svc.endpointProviders--
		} else {
			svc.setProviders(slices.DeleteFunc(svc.providers, departed))
		}
	}
	a.ready.TakeAll(&p.unroutable) // it may have been the last that could take an OPEN
	for l := range a.lines.All {
		if in.endpoint == nil && len(l.service.providers) == 0 && in.provides(l.service) {
			l.queue.drainTo(&a.ready) // placing them again fails those without WAIT
		}
	}
	a.noteChanged(b, in)
}

// reroute takes a pending call from its instance, which may have run it, and routes it again.
func (a *app) reroute(c *call) {
	a.undispatch(c)
	c.header.Flags |= wire.FlagRetry
	c.repeats = true
	a.route(c)
}
