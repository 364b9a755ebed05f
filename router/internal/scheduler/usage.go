package scheduler

// Usage counts what a core keeps for calls. With no call, all of it is zero.
type Usage struct {
	Calls, Deadlines, Lanes, Flows, Queues, Waiting int
	// The credit in use, of instances, of sessions and of calling apps.
	InFlight, InstanceBytes, SessionBytes, AppBytes int
}

// Usage visits every app and session.
func (c *Scheduler) Usage() Usage {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var h Usage
	for _, s := range c.sessions {
		h.SessionBytes += int(s.bytes.Load())
	}
	for _, a := range c.byName {
		a.addUsage(&h)
	}
	return h
}

func (a *app) addUsage(h *Usage) {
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
