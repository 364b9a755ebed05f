package scheduler

import (
	"slices"
	"time"
)

// The leader frees a service's name in steps, so that no call or post is left
// with an id that nothing will ever serve. It finds the services that are unused,
// checks the mailbox, closes those that are still unused, and commits. A closed
// service takes no call or post.

// UnusedServices returns those of an app's services that have no provider, call or
// uncommitted post. idle has the ones that have had none since the given time,
// and recent the others.
func (s *Scheduler) UnusedServices(id uint16, since time.Duration) (idle, recent map[int16]bool) {
	a := s.app(id)
	if a == nil {
		return nil, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	called := map[int16]bool{}
	for _, c := range a.calls {
		called[c.header.Service] = true
	}
	idle, recent = map[int16]bool{}, map[int16]bool{}
	for _, svc := range a.services {
		switch {
		case called[svc.id] || svc.provided() || svc.posts.Load() > 0:
		case svc.lastUsed < since:
			idle[svc.id] = true
		default:
			recent[svc.id] = true
		}
	}
	return idle, recent
}

// CloseServices closes those of the services that have still not been used since
// the time given to UnusedServices, and returns them. reopen undoes that.
func (s *Scheduler) CloseServices(id uint16, ids []int16, since time.Duration) (closed []int16, reopen func()) {
	a := s.app(id)
	if a == nil {
		return nil, func() {}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	closed = slices.DeleteFunc(slices.Clone(ids), func(id int16) bool {
		svc := a.services[id]
		return svc == nil || svc.lastUsed >= since || svc.provided()
	})
	a.setClosed(closed, true)
	return closed, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.setClosed(closed, false)
	}
}

func (a *app) setClosed(ids []int16, closed bool) {
	for _, id := range ids {
		if svc := a.services[id]; svc != nil {
			svc.closed = closed
		}
	}
}

// dropRetired forgets the services whose names were freed, but for their statistics.
func (a *app) dropRetired() {
	for id, svc := range a.services {
		if a.retired.Has(id) {
			a.unnamed.Add(svc.outcomes)
			svc.line.node.Remove()
			delete(a.services, id)
		}
	}
}

// isStale reports whether a service id is retired, or about to be. svc is its service, or nil.
func (a *app) isStale(svc *service, id int16) bool {
	if svc != nil {
		return svc.closed
	}
	return a.retired.Has(id)
}
