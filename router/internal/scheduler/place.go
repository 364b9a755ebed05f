package scheduler

import "github.com/soe-router/soe/internal/wire"

// route lets a call that is not in doubt go on its way.
func (a *app) route(c *call) {
	if c.keyed {
		a.enterLane(c)
	} else {
		a.ready.pushBack(&c.node)
	}
}

// place hands a ready call to an instance, or makes it wait, or fails it.
//
// A queue has calls only while no instance that could take them has room, so a
// call that finds room overtakes none.
func (a *app) place(t Batch, c *call) {
	if a.holdBack(t, c) {
		return
	}
	if c.service == nil {
		c.service = a.services[c.header.Service]
	}
	svc := c.service
	if err := a.unservable(c); err != nil {
		switch {
		case !c.keyed && c.header.Flags&wire.FlagWait == 0:
			a.fail(t, c, err)
			return
		case svc == nil || c.pinned():
			a.parked.pushBack(&c.node)
			return
		}
	}
	if c.pinned() {
		a.placePinned(t, c)
		return
	}
	if svc.queue.empty() {
		if in := svc.leastLoaded(); in != nil {
			a.hand(t, c, in)
			return
		}
	}
	svc.queue.push(c)
	if svc.turn.list == nil {
		a.backlog.pushBack(&svc.turn)
	}
}

// holdBack deals with a call that must not be handed out now.
func (a *app) holdBack(t Batch, c *call) bool {
	switch {
	case c.deadline <= t.Now():
		a.failLate(t, c)
	case c.link.Congested():
		a.stalled.pushBack(&c.node)
	default:
		return false
	}
	return true
}

// unservable says why no session, connected or not, could take the call.
func (a *app) unservable(c *call) *wire.Error {
	if sn := c.header.ToSn; sn != 0 {
		if in := a.instance(sn); in == nil {
			return wire.Errorf(wire.CodeNotFound, "app %q has no instance %d", a.name, sn)
		} else if !in.serves(c.service) {
			return wire.Errorf(wire.CodeNoService, "instance %d of app %q does not provide the service", sn, a.name)
		}
		return nil
	}
	if len(a.instances) == 0 {
		return wire.Errorf(wire.CodeNotFound, "app %q has no provider online", a.name)
	} else if c.service == nil || len(c.service.servers) == 0 {
		return wire.Errorf(wire.CodeNoService, "no instance of app %q provides the service", a.name)
	}
	return nil
}

func (a *app) placePinned(t Batch, c *call) {
	var in *instance
	if f := a.flow(c); f != nil {
		if !f.admits(c) {
			f.waiters.pushBack(&c.node)
			return
		}
		in = f.instance
	} else if c.header.ToSn != 0 {
		in = a.instance(c.header.ToSn)
	} else {
		in = c.service.rendezvous(c.key)
	}
	switch {
	case in == nil:
		a.parked.pushBack(&c.node)
	case in.hasRoom():
		a.hand(t, c, in)
	default:
		in.queue.push(c)
	}
}

// leastLoaded returns the server with the smallest share of its window in use,
// or nil if none has room. Starting after the last choice spreads the ties.
func (svc *service) leastLoaded() *instance {
	var best *instance
	i := svc.cursor
	for range svc.servers {
		if i++; i >= len(svc.servers) {
			i = 0
		}
		in := svc.servers[i]
		if !in.hasRoom() || best != nil && int64(in.inFlight)*int64(best.window) >= int64(best.inFlight)*int64(in.window) {
			continue
		}
		best, svc.cursor = in, i
		if in.inFlight == 0 {
			break
		}
	}
	return best
}

// feed fills an instance's room from the queues.
func (a *app) feed(t Batch, in *instance) {
	for in.hasRoom() {
		c := a.next(in)
		if c == nil {
			return
		}
		if a.holdBack(t, c) {
			continue
		}
		if f := a.flow(c); f != nil && (f.instance != in || !f.admits(c)) {
			a.ready.pushBack(&c.node) // its key went elsewhere while it waited
			continue
		}
		a.hand(t, c, in)
	}
}

// next takes the instance's own queue and its services' queues in turn.
func (a *app) next(in *instance) *call {
	if in.ownTurn = !in.ownTurn; in.ownTurn && !in.queue.empty() {
		return in.queue.pop()
	}
	for svc := range a.backlog.all {
		if svc.queue.empty() {
			svc.turn.remove()
		} else if in.serves(svc) {
			a.backlog.moveToBack(&svc.turn)
			return svc.queue.pop()
		}
	}
	return in.queue.pop()
}

// hand makes the call pending at a connected instance.
func (a *app) hand(t Batch, c *call, in *instance) {
	if c.keyed {
		a.leaveLane(c)
		a.enterFlow(c, in)
	}
	if c.patience != 0 {
		a.startClock(t, c)
	}
	c.instance = in
	in.pending.pushBack(&c.node)
	in.inFlight++
	in.bytes += len(c.frame)
	a.send(t, c)
}

// takeBack undoes hand.
func (a *app) takeBack(c *call) {
	in := c.instance
	c.instance = nil
	c.node.remove()
	in.inFlight--
	in.bytes -= len(c.frame)
	if c.keyed {
		a.leaveFlow(c)
	}
}

func (a *app) send(t Batch, c *call) {
	h := c.header
	h.ToSn = c.instance.sn
	c.frame.SetHeader(h)
	c.frame.SetStamp(c.stamp(t))
	a.in.count(c.payload)
	t.Send(c.instance.link, c.frame)
}
