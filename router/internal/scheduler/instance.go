package scheduler

import (
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// An instance is a session that has services. Its app's lock guards it.
type instance struct {
	// What a search for the least loaded reads comes first, side by side.
	link     Conn // nil while detached
	window   int
	inFlight int
	bytes    int // of the pending calls that are not abandoned
	maxBytes int

	session uint64
	sn      uint8
	offers  map[*service]bool // true if declared idempotent
	pending list[*call]       // in the order handed out
	queue   fairQueue         // calls that wait for this instance alone
	ownTurn bool              // its queue goes before its services' queues next
	calls   uint64
	probe   probe
}

// open reports whether the instance takes new calls, now or when it has room.
func (in *instance) open() bool { return in.link != nil && in.window > 0 }

func (in *instance) hasRoom() bool {
	return in.link != nil && in.inFlight < in.window && in.bytes < in.maxBytes
}

func (in *instance) serves(svc *service) bool {
	_, ok := in.offers[svc]
	return ok
}

func (a *app) addInstance(record *fsm.Session) *instance {
	in := &instance{
		session: record.ID, sn: record.Sn, maxBytes: a.core.limits.InstanceBytes,
		offers: make(map[*service]bool, len(record.Services)),
	}
	for _, offer := range record.Services {
		svc := a.services[offer.ID]
		in.offers[svc] = offer.Idempotent
		svc.setServers(append(svc.servers, in))
	}
	i, _ := slices.BinarySearchFunc(a.instances, in.sn, compareSn)
	a.instances = slices.Insert(a.instances, i, in)
	return in
}

func (svc *service) setServers(servers []*instance) {
	svc.servers = servers
	if len(servers) > 0 {
		svc.idempotent = !slices.ContainsFunc(servers, func(in *instance) bool { return !in.offers[svc] })
	}
}

// connect sends an instance its pending calls again, in order (rule 6).
func (a *app) connect(t Batch, in *instance, link Conn, window int) {
	a.expire(t)
	in.link, in.window = link, window
	for c := range in.pending.all {
		if c.abandoned {
			sendCancel(t, c, in)
			a.forget(c)
		} else {
			c.header.Flags |= wire.FlagRetry
			a.send(t, c)
		}
	}
	in.probe.restart()
	in.sendProbe(t)
	a.review(t, in)
}

// disconnect leaves an instance's pending calls waiting for it (rule 6), except
// those that may run elsewhere as well (rule 8).
func (a *app) disconnect(t Batch, in *instance) {
	in.link = nil
	for c := range in.pending.all {
		if !c.abandoned && c.roams() {
			a.reroute(c)
		}
	}
	a.stopAsking(t, in, (*call).roams)
	a.review(t, in)
}

// review reconsiders the calls that a change of the instance's connection or
// window can affect.
func (a *app) review(t Batch, in *instance) {
	if !in.open() {
		in.queue.drainTo(&a.ready)
		return
	}
	a.feed(t, in)
	a.ready.takeAll(&a.parked)
}

// removeInstance follows a departure, which began the given epoch.
func (a *app) removeInstance(t Batch, in *instance, epoch uint32) {
	a.lastDeparture = epoch
	in.link = nil
	for c := range in.pending.all {
		if !c.abandoned && c.idempotent() {
			a.reroute(c)
			continue
		}
		if !c.abandoned {
			a.fail(t, c, wire.Errorf(wire.CodeOutcomeUnknown, "instance %d of app %q had the call when its session ended", in.sn, a.name))
		}
		a.forget(c)
	}
	a.stopAsking(t, in, func(*call) bool { return true })
	in.queue.drainTo(&a.ready)

	isIt := func(other *instance) bool { return other == in }
	a.instances = slices.DeleteFunc(a.instances, isIt)
	for svc := range in.offers {
		svc.setServers(slices.DeleteFunc(svc.servers, isIt))
	}
	for svc := range a.backlog.all {
		if len(svc.servers) == 0 && in.serves(svc) {
			svc.queue.drainTo(&a.ready) // only those with WAIT come back
		}
	}
}

// reroute takes a pending call from its instance, which may have run it.
func (a *app) reroute(c *call) {
	a.takeBack(c)
	c.header.Flags |= wire.FlagRetry
	a.route(c)
}
