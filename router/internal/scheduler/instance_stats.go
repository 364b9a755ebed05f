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
	case kind == wire.KindError && wire.IsFailure(payload):
		if wire.ErrorCode(payload) != wire.CodeDeadline || c.hadTime(now) {
			a.countFault(now, c)
		}
	case kind == wire.KindResponse && c.opens():
		p.rememberPinned(c)
		if c.header.ToSn == 0 {
			a.noteAccepted(now, in, c.service)
		}
	case c.header.ToSn == 0:
		c.service.noteAnswerTime(now - c.dispatched)
		a.noteSuccess(now, in, c.service)
	}
}

// noteAnswerTime moves usualTime towards the time of an answer. The first one sets it.
func (svc *service) noteAnswerTime(took time.Duration) {
	if svc.usualTime == 0 {
		svc.usualTime = took
	}
	svc.usualTime += (took - svc.usualTime) / 16
}

// countUnanswered counts a call that ends with one of the router's codes, if it is at an instance.
func (a *app) countUnanswered(now time.Duration, c *call, code string) {
	if c.instance == nil || c.instance.profile == nil {
		return
	}
	p := c.instance.profile
	p.stallCheckAt, a.hasTimers = now+stallTime, true
	p.outcomes.Calls++
	if code != wire.CodeCanceled {
		p.errors++
	}
	switch {
	case c.instance.conn == nil && code != wire.CodeCanceled:
		p.failures++ // it has died, or is about to; the rules know that already
	case code == wire.CodeDeadline:
		p.outcomes.Observe(now - c.dispatched)
		if c.hadTime(now) {
			a.countFault(now, c)
		}
	}
}

// hadTime reports whether a call that has timed out was given long enough for that to be its
// instance's failure. A caller could otherwise have any instance set aside, with short timeouts.
func (c *call) hadTime(now time.Duration) bool { return now-c.arrived >= 2*c.service.usualTime }

// countFault counts a call that its instance has failed. One that names the instance has no
// bearing on its health, since its peers get no such calls to compare with.
func (a *app) countFault(now time.Duration, c *call) {
	c.instance.profile.failures++
	if c.header.ToSn == 0 {
		a.noteFailure(now, c.instance, c.service, c.key)
	}
}

// A pin is why a stream went to its instance: its OPEN named that, or had an order key.
type pin struct {
	named bool
	key   uint64
}

// maxPinnedStreams bounds profile.pinnedStreams, where a stream that never sends would stay.
const maxPinnedStreams = 1024

// rememberPinned keeps the pin of an OPEN that has been accepted, until its stream has an outcome.
func (p *profile) rememberPinned(c *call) {
	if !c.pinned() {
		return
	}
	e, _ := c.frame.Envelope() // it was parsed when it came
	opening, err := wire.ParseOpening(e.Payload)
	if err != nil {
		return
	}
	if p.pinnedStreams == nil || len(p.pinnedStreams) == maxPinnedStreams {
		p.pinnedStreams = map[wire.StreamID]pin{}
	}
	id := wire.StreamID{Caller: c.id.Caller, Provider: c.instance.session, Number: opening.Number, Service: c.service.id}
	p.pinnedStreams[id] = pin{named: c.header.ToSn != 0, key: c.key}
}

// countStream counts how a stream has begun that the session provides. Its OPEN was counted as a call.
func (s *Session) countStream(b Batch, id wire.StreamID, outcome wire.Outcome) {
	a, in := s.app, s.instance
	if in == nil || in.profile == nil {
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	svc, p := a.services[id.Service], in.profile
	if in.ended || !in.provides(svc) {
		return
	}
	pinned := p.pinnedStreams[id]
	delete(p.pinnedStreams, id)
	if outcome == wire.OutcomeFailure {
		p.errors++
		p.failures++
	}
	switch {
	case pinned.named:
	case outcome == wire.OutcomeFailure:
		a.noteFailure(b.Now(), in, svc, pinned.key)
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
