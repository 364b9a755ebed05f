package scheduler

// Usage counts what a scheduler keeps for calls and streams. With none, all of it is zero,
// which lets tests find leaks.
type Usage struct {
	// These count the entries of the apps' tables, queues and lists.
	Calls, Deadlines, KeyQueues, Affinities, Queues, Waiting int
	// OfflineEndpoints counts the names that are kept for calls alone.
	OfflineEndpoints int
	// These are the credit in use of instances, of sessions and of calling apps.
	InFlight, SentAhead, InstanceBytes, KeyedBytes, SessionBytes, AppBytes int
	// These count the bindings, and what the sessions, apps and instances hold for them.
	Streams, StreamShares int
}

// Usage adds up the usage of every app and session. It visits them all, so it is only for tests.
func (s *Scheduler) Usage() Usage {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var u Usage
	for _, session := range s.sessions {
		u.SessionBytes += int(session.bytes.Load() + session.heldBytes.Load())
	}
	for _, a := range s.byName {
		u.add(a)
	}
	s.streams.mu.RLock()
	defer s.streams.mu.RUnlock()
	u.Streams = len(s.streams.byID)
	for _, session := range s.sessions {
		u.StreamShares += session.streams.ends.Len() + int(session.openStreams.Load()) + session.streams.owed.Len() + session.app.createdStreams
	}
	return u
}

func (u *Usage) add(a *app) {
	a.mu.Lock()
	defer a.mu.Unlock()
	u.Calls += len(a.calls) + len(a.legs)
	u.InFlight += a.inFlight
	u.StreamShares += int(a.openStreams.Load() + a.acceptedStreams.Load())
	u.Deadlines += a.deadlines.Len()
	u.AppBytes += int(a.heldBytes.Load())
	u.Waiting += a.congested.Len() + a.fanningOut.Len()
	for l := range a.lines.All {
		u.Queues += len(l.queue.apps) + len(l.queue.sessions)
	}
	u.addPool(&a.pool)
	for _, e := range a.endpoints {
		u.Calls += int(e.calls)
		if e.sessions == 0 {
			u.OfflineEndpoints++
		}
		u.addPool(&e.pool)
	}
}

func (u *Usage) addPool(p *pool) {
	u.KeyQueues += len(p.keyQueues)
	u.Affinities += len(p.affinities)
	u.Waiting += p.unroutable.Len()
	for _, in := range p.instances {
		u.Queues += len(in.queue.apps) + len(in.queue.sessions)
		u.InFlight += in.inFlight
		u.StreamShares += int(in.streams.Load())
		u.SentAhead += in.sentAhead
		u.InstanceBytes += in.bytes + in.unsentBytes
		u.KeyedBytes += in.keyedBytes
	}
}

// A Load tells what a session has to serve from what its app asks of others.
type Load struct {
	// Bytes is the size of the calls that are pending at the session and that their
	// callers are charged for.
	Bytes int
	// AppBytes is the memory held by the unanswered calls that its app has made.
	AppBytes int
}

// WithLoad passes the session's load to use. Meanwhile the session gets and answers
// no request, so use can compare the load with the state of the connection. It must
// neither block nor call the scheduler.
func (s *Session) WithLoad(use func(Load)) {
	load := Load{AppBytes: int(s.app.heldBytes.Load())}
	if in := s.instance; in != nil {
		s.app.mu.Lock()
		defer s.app.mu.Unlock()
		load.Bytes = in.bytes
	}
	use(load)
}
