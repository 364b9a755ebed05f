package scheduler

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// This file counts how calls and streams end at each instance, for the statistics and for its health.

// countAnswer counts a pending call that its instance has answered.
func (a *app) countAnswer(now time.Duration, c *call, kind wire.Kind, payload []byte) {
	in := c.instance
	p := in.profile
	if p == nil {
		return
	}
	p.outcomes.Calls++
	p.outcomes.Observe(now - c.dispatched)
	if kind == wire.KindError {
		p.errors++
	}
	switch {
	case kind == wire.KindError && wire.IsFault(wire.ErrorCode(payload)):
		a.countFault(now, c)
	case c.header.ToSn != 0:
	case kind == wire.KindResponse && c.opens():
		a.noteAccepted(now, in, c.service)
	default:
		a.noteSuccess(now, in, c.service)
	}
}

// countUnanswered counts a call that ends with one of the router's codes, if it is at an instance.
func (a *app) countUnanswered(now time.Duration, c *call, code string) {
	if c.instance == nil || c.instance.profile == nil {
		return
	}
	p := c.instance.profile
	p.outcomes.Calls++
	if code != wire.CodeCanceled {
		p.errors++
	}
	switch {
	case c.instance.conn == nil && code != wire.CodeCanceled:
		p.failures++ // it has died, or is about to; the rules know that already
	case code == wire.CodeDeadline:
		p.outcomes.Observe(now - c.dispatched)
		a.countFault(now, c)
	}
}

// countFault counts a call that its instance has failed. One that names the instance has no
// bearing on its health, since its peers get no such calls to compare with.
func (a *app) countFault(now time.Duration, c *call) {
	c.instance.profile.failures++
	if c.header.ToSn == 0 {
		a.noteFailure(now, c.instance, c.service, c.key)
	}
}

// countStream counts how a stream has begun that the session provides. Its OPEN was counted as a call.
func (s *Session) countStream(b Batch, service int16, outcome wire.Outcome) {
	a, in := s.app, s.instance
	if in == nil || in.profile == nil {
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	switch svc := a.services[service]; {
	case in.ended || !in.provides(svc):
	case outcome == wire.OutcomeFailure:
		in.profile.errors++
		in.profile.failures++
		a.noteFailure(b.Now(), in, svc, 0)
	default:
		a.noteSuccess(b.Now(), in, svc)
	}
}

// InstanceStats returns the statistics of the instances of the app with the id, in order of number.
func (s *Scheduler) InstanceStats(id uint16) []adminapi.InstanceStats {
	a := s.app(id)
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.instanceStats()
}

func (a *app) instanceStats() (all []adminapi.InstanceStats) {
	for _, in := range a.instances {
		all = append(all, a.statsOfInstance(in))
	}
	return all
}

func (a *app) statsOfInstance(in *instance) adminapi.InstanceStats {
	p := in.profile
	stats := adminapi.InstanceStats{
		Sn: in.sn, Session: in.session, Connected: in.conn != nil, Window: in.window, InFlight: in.inFlight, Streams: int(in.streams.Load()),
		Calls: p.outcomes.Calls, Errors: p.errors, Failures: p.failures,
		Latency: slices.Clone(p.outcomes.Latency), LatencySum: p.outcomes.LatencySum,
		Labels: p.labels, Standby: p.standby, Starting: p.starting(), TimesSetAside: p.timesAside,
	}
	for i := range p.health {
		if p.health[i].aside {
			stats.SetAside = append(stats.SetAside, a.services[in.offers[i].id].name)
		}
	}
	return stats
}
