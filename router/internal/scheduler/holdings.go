package scheduler

// Holdings counts what a core keeps for calls. With no call, all of it is zero.
type Holdings struct {
	Calls, Deadlines, Lanes, Flows, Queues, Waiting int
	// The credit in use, of instances, of sessions and of calling apps.
	InFlight, InstanceBytes, SessionBytes, AppBytes int
}

// Holdings visits every app and session.
func (c *Core) Holdings() Holdings {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var h Holdings
	for _, s := range c.sessions {
		h.SessionBytes += int(s.bytes.Load())
	}
	for _, a := range c.byName {
		a.addHoldings(&h)
	}
	return h
}

func (a *app) addHoldings(h *Holdings) {
	a.mu.Lock()
	defer a.mu.Unlock()
	h.Calls += len(a.calls)
	h.Deadlines += len(a.deadlines)
	h.Lanes += len(a.lanes)
	h.Flows += len(a.flows)
	h.AppBytes += int(a.held.Load())
	h.Waiting += a.parked.len() + a.stalled.len()
	for _, svc := range a.services {
		h.Queues += len(svc.queue.apps) + len(svc.queue.sessions)
	}
	for _, in := range a.instances {
		h.Queues += len(in.queue.apps) + len(in.queue.sessions)
		h.InFlight += in.inFlight
		h.InstanceBytes += in.bytes
	}
}
