package scheduler

import (
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A profile is what steering and the statistics know of an instance. An endpoint's session
// has none, since no rule applies to it and there may be a million of them.
type profile struct {
	// outcomes has the calls that have ended at the instance. Its Errors is not used.
	outcomes adminapi.Outcomes
	// These are the times of its last outcomes, and long ago before it has had any.
	succeededAt, failedAt time.Duration
	// health has an entry for each of the instance's offers, and is nil until its first failure.
	health []health
	// failures is the part of errors that counts against its health.
	errors, failures, timesAside uint64
	// stallCheckAt is when to check whether its window is stalled, or 0.
	stallCheckAt time.Duration
	// pinnedStreams has the accepted streams that have a pin and no outcome yet.
	pinnedStreams map[wire.StreamID]pin

	labels  map[string]string
	standby bool
	// resuming says that its session is older than the term, and has had no connection in it.
	resuming bool
	// awaitedUntil is not 0 while it is detached and still counts as present (steering rule 7).
	awaitedUntil time.Duration
	slowStart
}

// These say how long a detached instance keeps its place in the rules: after it has lost its
// connection, and after a failover. The first covers the loss of a node that held the
// connection, and a deposed leader that its instances leave one by one.
const (
	reconnectWait = time.Second
	resumeWait    = absenceLimit
)

// addProfile gives a new instance with a number its profile.
func (a *app) addProfile(b Batch, in *instance, record *fsm.Session, inherited bool) {
	p := &profile{labels: record.Labels, standby: record.Standby, resuming: inherited}
	p.succeededAt, p.failedAt = b.Now()-healthMemory, b.Now()-healthMemory
	p.slowStart = slowStart{began: b.Now(), duration: record.SlowStart}
	p.advance(b.Now())
	if inherited {
		p.awaitedUntil = b.Now() + resumeWait
	}
	in.profile, a.hasTimers = p, a.hasTimers || p.hasTimer()
}

func (p *profile) hasTimer() bool { return p.awaitedUntil != 0 || p.stallCheckAt != 0 || p.starting() }

// present reports whether the instance takes calls, or is expected to do so again in a moment.
func (in *instance) present() bool { return in.accepting() || in.profile.awaitedUntil != 0 }

// needsSteering reports whether a rule treats the instance unlike the service's other providers.
func (in *instance) needsSteering(svc *service) bool {
	p := in.profile
	return p.standby || p.starting() || p.labels[names.ZoneLabel] != "" || in.isAside(svc)
}

// noteConnected tells steering that the instance has a new connection.
func (a *app) noteConnected(b Batch, in *instance) {
	if p := in.profile; p != nil {
		p.resuming, p.awaitedUntil = false, 0
		a.noteChanged(b, in)
	}
}

// noteDisconnected tells steering that the instance has lost its connection.
func (a *app) noteDisconnected(b Batch, in *instance) {
	if p := in.profile; p != nil && in.window > 0 {
		p.awaitedUntil, a.hasTimers = b.Now()+reconnectWait, true
		a.noteChanged(b, in)
	}
}

// noteChanged tells steering that the instance has come or gone, or has begun or ceased to take calls.
func (a *app) noteChanged(b Batch, in *instance) {
	if in.profile == nil {
		return
	}
	for _, o := range in.offers {
		svc := a.services[o.id]
		a.restoreUnlessWorse(b.Now(), svc)
		a.regroup(svc)
	}
}

// runTimers ends the waits for detached instances whose time is up, looks for stalled
// windows, and takes slow starts further.
func (a *app) runTimers(b Batch) {
	if !a.hasTimers {
		return
	}
	a.hasTimers = false
	for _, in := range a.instances {
		p := in.profile
		if p.awaitedUntil != 0 && p.awaitedUntil <= b.Now() {
			p.awaitedUntil = 0
			a.noteChanged(b, in)
		}
		if p.stallCheckAt != 0 && p.stallCheckAt <= b.Now() {
			a.checkStalled(b.Now(), in)
		}
		a.advanceSlowStart(b, in)
		a.hasTimers = a.hasTimers || p.hasTimer()
	}
}
