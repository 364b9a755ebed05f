package scheduler

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// traffic counts the frames of calls, and their payloads, in one direction.
type traffic struct {
	messages, bytes atomic.Uint64
}

func (t *traffic) count(payload int) {
	t.messages.Add(1)
	t.bytes.Add(uint64(payload))
}

// An edge counts one app's calls to the app that has it.
type edge struct {
	calls, errors uint64
}

func (a *app) edge(caller *app) *edge {
	e := a.edges[caller]
	if e == nil {
		e = new(edge)
		a.edges[caller] = e
	}
	return e
}

func (a *app) outcomes(svc *service) *adminapi.Outcomes {
	if svc == nil {
		return &a.unnamed
	}
	return &svc.outcomes
}

func countRefusal(o *adminapi.Outcomes, err *wire.Error) {
	o.Calls++
	o.AddErrors(err.Code, 1)
}

// CountInvalid counts a frame of the session's that broke the protocol.
func (s *Session) CountInvalid() { s.app.invalid.Add(1) }

func (a *app) stats() adminapi.Stats {
	s := adminapi.Stats{
		Online: int(a.online.Load()), Invalid: a.invalid.Load(),
		MessagesIn: a.in.messages.Load(), BytesIn: a.in.bytes.Load(),
		MessagesOut: a.out.messages.Load(), BytesOut: a.out.bytes.Load(),
	}
	for _, in := range a.instances {
		s.InFlight += in.inFlight
	}
	s.Queued = len(a.calls) - s.InFlight - a.deliveries
	s.Outcomes.Add(a.unnamed)
	for _, svc := range a.services {
		s.Outcomes.Add(svc.outcomes)
	}
	return s
}

// callers also forgets the edges from apps that have been removed.
func (a *app) callers() []adminapi.CallerStats {
	var callers []adminapi.CallerStats
	for caller, e := range a.edges {
		if a.core.app(caller.id) != caller {
			delete(a.edges, caller)
			continue
		}
		callers = append(callers, adminapi.CallerStats{App: caller.name, Calls: e.calls, Errors: e.errors})
	}
	slices.SortFunc(callers, func(x, y adminapi.CallerStats) int { return strings.Compare(x.App, y.App) })
	return callers
}

// Stats returns the figures of the app with the id.
func (c *Scheduler) Stats(id uint16) adminapi.Stats {
	a := c.app(id)
	if a == nil {
		return adminapi.Stats{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats()
}

// Queued returns, by name, the apps for which calls wait in the router, and how many.
func (c *Scheduler) Queued() map[string]int {
	queued := map[string]int{}
	c.mu.RLock()
	defer c.mu.RUnlock()
	for name, a := range c.byName {
		a.mu.Lock()
		if len(a.calls) > 0 {
			if n := a.stats().Queued; n > 0 {
				queued[name] = n
			}
		}
		a.mu.Unlock()
	}
	return queued
}

// Inspect returns all figures of the app with the id. It leaves App empty.
func (c *Scheduler) Inspect(id uint16) adminapi.AppStatus {
	a := c.app(id)
	if a == nil {
		return adminapi.AppStatus{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	status := adminapi.AppStatus{Stats: a.stats(), Callers: a.callers()}
	for _, svc := range a.servicesByID() {
		stats := adminapi.ServiceStats{Service: wire.Service{Name: svc.name, ID: svc.id}}
		stats.Add(svc.outcomes)
		status.Services = append(status.Services, stats)
	}
	for _, in := range a.instances {
		status.Instances = append(status.Instances, adminapi.InstanceStats{
			Sn: in.sn, Session: in.session, Connected: in.link != nil,
			Window: in.window, InFlight: in.inFlight, Calls: in.calls,
		})
	}
	return status
}

// Instances returns the numbers of the app's instances, connected or not.
func (c *Scheduler) Instances(id uint16) []int {
	numbers := []int{}
	if a := c.app(id); a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, in := range a.instances {
			numbers = append(numbers, int(in.sn))
		}
	}
	return numbers
}

// AllStats returns the figures of every app, in no order, and their sum with
// those of removed apps.
func (c *Scheduler) AllStats() (apps []adminapi.AppStats, total adminapi.Stats) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	apps = make([]adminapi.AppStats, 0, len(c.byName))
	for name, a := range c.byName {
		a.mu.Lock()
		stats := adminapi.AppStats{Name: name, Stats: a.stats(), Callers: a.callers()}
		a.mu.Unlock()
		apps = append(apps, stats)
		total.Add(stats.Stats)
	}
	c.leaf.Lock()
	defer c.leaf.Unlock()
	total.Add(c.retired)
	return apps, total
}
