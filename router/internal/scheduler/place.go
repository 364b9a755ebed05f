package scheduler

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// route has a call that is not in doubt placed: at once, or after the caller's
// earlier calls with its key.
func (a *app) route(c *call) {
	if c.keyed {
		a.enterKeyQueue(c)
	} else {
		a.makeReady(c)
	}
}

// makeReady has the call placed before the app's lock is released.
func (a *app) makeReady(c *call) { a.ready.PushBack(&c.node, c) }

// place dispatches a ready call to an instance, or makes it wait, or fails it.
//
// A queue has calls only while no instance that could take them has room, so a
// call that finds room overtakes none.
func (a *app) place(b Batch, c *call) {
	if !c.dispatchable(b) {
		a.holdBack(b, c)
		return
	}
	if c.service == nil {
		c.service = a.services[c.header.Service]
	}
	switch {
	case c.endpoint == nil && c.broadcast == nil:
		a.placeAtInstance(b, c)
	case c.leg != nil:
		a.placeLeg(b, c)
	case c.endpoint == nil || c.broadcasting():
		a.advanceBroadcast(b, c)
	default:
		a.placeAtEndpoint(b, c)
	}
}

// placeAtInstance is place for a call that is for the app's own pool.
func (a *app) placeAtInstance(b Batch, c *call) {
	svc := c.service
	if err := a.checkProviders(c); err != nil {
		// A call with a key or with WAIT waits for a provider. It does so in its
		// service's queue if any provider will do.
		switch {
		case !c.waits():
			a.fail(b, c, err)
			return
		case svc == nil || c.pinned():
			a.unroutable.PushBack(&c.node, c)
			return
		}
	}
	if (svc.steered || c.selector != "") && c.header.ToSn == 0 {
		a.placeSteered(b, c)
		return
	}
	if c.pinned() {
		a.placePinned(b, c, nil)
		return
	}
	if c.opens() && svc.partlyWithoutStreams() {
		a.placeAmong(b, c, svc.providers)
		return
	}
	if svc.line.queue.empty() {
		in := svc.nextProvider(b.Now(), c)
		if in != nil {
			a.dispatch(b, c, in)
			return
		}
	}
	a.enqueue(c, &svc.line)
}

// dispatchable reports whether the call has time left and its caller can take the answer.
// The answer to a leg stays in the router.
func (c *call) dispatchable(b Batch) bool {
	return c.deadline > b.Now() && (c.leg != nil || !c.conn.Congested())
}

// holdBack fails a call that is not dispatchable if it has expired, and
// otherwise keeps it until the next tick.
func (a *app) holdBack(b Batch, c *call) {
	if c.deadline <= b.Now() {
		a.failExpired(b, c)
	} else {
		a.congested.PushBack(&c.node, c)
	}
}

// checkProviders returns an error if no instance, connected or not, could take the call.
func (a *app) checkProviders(c *call) *wire.Error {
	if sn := c.header.ToSn; sn != 0 {
		switch in := a.instance(sn); {
		case in == nil:
			return wire.Errorf(wire.CodeNotFound, "app %q has no instance %d", a.name, sn)
		case !in.provides(c.service):
			return wire.Errorf(wire.CodeNoService, "instance %d of app %q does not provide the service", sn, a.name)
		}
		return nil
	}
	switch {
	case len(a.instances) == 0 && c.service != nil && c.service.endpointProviders > 0:
		return wire.Errorf(wire.CodeNotFound, "app %q has no instance online; call one of its endpoints as NAME@%s", a.name, a.name)
	case len(a.instances) == 0:
		return wire.Errorf(wire.CodeNotFound, "app %q has no provider online", a.name)
	case c.service == nil || len(c.service.providers) == 0:
		return wire.Errorf(wire.CodeNoService, "no instance of app %q provides the service", a.name)
	}
	return nil
}

// placePinned places a call that is for one instance: the one where calls with
// its key are pending, or else the one that it names, or else the one that its
// key hashes to. g is the call's group, or nil if it is not steered.
func (a *app) placePinned(b Batch, c *call, g *group) {
	var in *instance
	affinity := a.affinity(c)
	switch {
	case affinity != nil && !affinity.admits(c):
		affinity.waiters.PushBack(&c.node, c)
		return
	case affinity != nil && g != nil && !slices.Contains(g.all, affinity.instance):
		affinity.waiters.PushBack(&c.node, c) // the key moves once none of its calls is pending
		return
	case affinity != nil:
		in = affinity.instance
	case c.header.ToSn != 0:
		in = a.instance(c.header.ToSn)
	case g != nil:
		in = g.instanceForKey(b, c)
	default:
		in = rendezvous(a.providersOf(c), c.key)
	}
	switch {
	case in == nil:
		a.poolOf(c.endpoint).unroutable.PushBack(&c.node, c)
	case !in.hasRoom():
		in.queue.push(c)
	case affinity != nil && !affinity.hasRoomAhead():
		affinity.backlog.push(c)
	default:
		a.dispatch(b, c, in)
	}
}

// placeAmong places a call that cannot wait in its service's queue, from which all of the
// app's instances draw: one for an endpoint, or an OPEN that only some of them can take,
// as during their upgrade. It goes to the best provider, or to the queue of that one.
func (a *app) placeAmong(b Batch, c *call, providers []*instance) {
	var best *instance
	possible := false
	for _, in := range providers {
		able := !c.opens() || !in.noStreams
		possible = possible || able
		if able && in.accepting() && (best == nil || in.betterThan(best)) {
			best = in
		}
	}
	switch {
	case !possible:
		a.failWithoutStreams(b, c)
	case best == nil:
		a.poolOf(c.endpoint).unroutable.PushBack(&c.node, c)
	case best.hasRoom():
		a.dispatch(b, c, best)
	default:
		best.queue.push(c)
	}
}

func (in *instance) betterThan(other *instance) bool {
	if in.hasRoom() != other.hasRoom() {
		return in.hasRoom()
	}
	return in.lessLoadedThan(other)
}

// Each instance that a batch of calls reaches costs a write here and a read there, which is more
// than a quick handler does. So in a large batch, such calls go to the instances in short runs.
const (
	// spreadCalls is how many of a batch's calls to one service are never put in runs.
	spreadCalls = 8
	// A run goes on while under one in runShare of the instance's window is in use.
	runShare = 32
	// quickAnswer is the usualTime from which a service gets no runs. So runs stop by
	// themselves if the instances work through them one call at a time, and that shows.
	quickAnswer = 5 * time.Millisecond
)

// nextProvider returns the provider for a call of the batch with the given time, or nil if none has room.
func (svc *service) nextProvider(now time.Duration, c *call) *instance {
	if svc.batchAt != now {
		svc.batchAt, svc.batchCalls = now, 0
	}
	svc.batchCalls++
	quick := svc.usualTime > 0 && svc.usualTime < quickAnswer && !c.opens()
	if quick && svc.batchCalls > spreadCalls && svc.cursor < len(svc.providers) {
		if in := svc.providers[svc.cursor]; in.hasRoom() && in.load() < int64(in.window/runShare) {
			return in
		}
	}
	return leastLoaded(svc.providers, &svc.cursor)
}

// leastLoaded chooses the provider with the smallest share of its window in use,
// or nil if none has room. Starting after the last choice, which is at cursor, spreads the ties.
func leastLoaded(providers []*instance, cursor *int) *instance {
	var best *instance
	i := *cursor
	for range providers {
		i++
		if i >= len(providers) {
			i = 0
		}
		in := providers[i]
		if !in.hasRoom() || best != nil && !in.lessLoadedThan(best) {
			continue
		}
		best, *cursor = in, i
		if in.load() == 0 {
			break
		}
	}
	return best
}

// fillWindow dispatches queued calls to an instance for as long as it has room.
func (a *app) fillWindow(b Batch, in *instance) {
	for in.hasRoom() {
		c := a.popFor(in)
		if c == nil {
			return
		}
		switch affinity := a.affinity(c); {
		case !c.dispatchable(b):
			a.holdBack(b, c)
		case affinity != nil && (affinity.instance != in || !affinity.admits(c)):
			a.makeReady(c) // its key went elsewhere while it waited
		case affinity != nil && !affinity.hasRoomAhead():
			affinity.backlog.push(c)
		default:
			a.dispatch(b, c, in)
		}
	}
}

// popFor removes and returns the next call that the instance can take, or nil.
// It alternates between the instance's own queue and the lines that feed it, and
// goes round robin over the latter. An endpoint's session has only its own.
func (a *app) popFor(in *instance) *call {
	in.ownQueueFirst = !in.ownQueueFirst
	if in.endpoint != nil || in.ownQueueFirst && !in.queue.empty() {
		return in.queue.pop()
	}
	for l := range a.lines.All {
		if l.queue.empty() {
			l.node.Remove()
		} else if l.feeds(in) {
			a.lines.MoveToBack(&l.node, l)
			return l.queue.pop()
		}
	}
	return in.queue.pop()
}

// dispatch sends the call to a connected instance, and makes it pending there, unless
// the call turns out to be one that may not go there.
func (a *app) dispatch(b Batch, c *call, in *instance) {
	if c.repeats && !c.idempotent() {
		a.refuseRepeat(b, c)
		return
	}
	if c.opens() && in.noStreams {
		a.divertOpen(b, c)
		return
	}
	if c.keyed {
		a.leaveKeyQueue(c)
		a.holdAffinity(c, in)
	}
	if c.timeout != 0 {
		a.startTimeout(b, c)
	}
	a.makePending(b, c, in)
	a.sendRequest(b, c)
}

// makePending has the call take room at the instance.
func (a *app) makePending(b Batch, c *call, in *instance) {
	c.instance, c.dispatched = in, b.Now()
	in.departure.noteCaller(b, c)
	in.pending.PushBack(&c.node, c)
	in.inFlight++
	in.bytes += len(c.frame)
	if c.leg == nil {
		a.inFlight++
	}
}

// undispatch takes a pending call from its instance, and frees the room and the
// key that it held there.
func (a *app) undispatch(c *call) {
	in := c.instance
	c.setUnsent(0)
	c.instance = nil
	c.node.Remove()
	in.inFlight--
	in.bytes -= len(c.frame)
	if c.leg == nil {
		a.inFlight--
	}
	if c.keyed {
		a.releaseAffinity(c, in)
	}
}

// sendRequest sends a pending call to its instance, with the time that it has left.
func (a *app) sendRequest(b Batch, c *call) {
	h := c.header
	h.ToSn = c.instance.sn
	c.frame.SetHeader(h)
	c.frame.SetStamp(c.stamp(b))
	a.requestsIn.count(c.payloadSize)
	f := c.frame
	if h.Flags&wire.FlagNamed != 0 && c.instance.noNames {
		f = withoutName(f)
	}
	b.Send(c.instance.conn, f)
}
