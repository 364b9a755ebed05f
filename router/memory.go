package router

import (
	"runtime"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

const (
	// Memory is short from shortFromPercent of the limit, until it falls below
	// shortUntilPercent. The collector needs the rest, and a flood goes on until it
	// next runs.
	shortFromPercent, shortUntilPercent = 50, 40
	// While memory is short, all apps share a sixteenth of the limit for their
	// unanswered calls, and an eighth for the backlogs of their connections.
	callsDivisor, backlogsDivisor = 16, 8
	// minCallsShare is more than an app holds whose small calls are being answered.
	minCallsShare = 1 << 20
	// harmlessBacklog is a backlog that never costs a client its connection.
	harmlessBacklog = 64 << 10
)

// watchMemory sheds load while memory is short. That falls on the apps that
// hold most, so the other apps' calls go on.
func (r *Router) watchMemory() {
	limits := r.cfg.Limits
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	collected := time.Now()
	for r.ctx.Err() == nil {
		metrics.Read(samples)
		used := samples[0].Value.Uint64() + samples[1].Value.Uint64()
		percent, wasShort := used*100/uint64(limits.Memory), r.memoryShort.Load()
		short := percent >= shortFromPercent || wasShort && percent >= shortUntilPercent
		r.memoryShort.Store(short)
		if short && !wasShort {
			r.log.Warn("memory is short: refusing new sessions, and the calls of apps that hold much", "used", used, "limit", limits.Memory)
		} else if wasShort && !short {
			r.log.Info("memory is no longer short", "used", used)
		}

		t := r.leadership.Load().routing
		if t != nil && short {
			t.shed(limits.Memory)
		} else if t != nil {
			t.scheduler.SetAppShare(0)
			t.limitTrunks(limits.trunkBytes())
		}
		if short {
			r.shedEdge(limits.Memory / backlogsDivisor)
		}
		// The live heap is measured by a collection, so only one can end the shortage.
		if short && time.Since(collected) > time.Second {
			runtime.GC()
			collected = time.Now()
		}
		wait.Sleep(r.ctx, tickInterval)
	}
}

// An appMemory is the memory that one app is answerable for.
type appMemory struct {
	calls    int // held by its unanswered calls
	backlog  int // the sum of backlogs
	backlogs []backlog
	exempt   int // what was left out of backlogs, though no caller is charged for it
}

// A backlog is the unread output and the unfinished frame of one connection, as
// far as they are its own app's doing.
type backlog struct {
	goAway func(code, message string)
	bytes  int
}

// shed refuses the calls of the apps that hold more than their share in calls, and
// closes connections of those that hold more than their share in backlogs.
func (t *term) shed(limit int) {
	backlogsBudget := limit / backlogsDivisor
	apps := map[uint16]*appMemory{}
	for c := range t.conns.all() {
		s := c.session.Load()
		if s == nil {
			continue // it can hold no more than a login
		}
		if apps[s.AppID] == nil {
			apps[s.AppID] = new(appMemory)
		}
		s.route.WithLoad(func(load scheduler.Load) { apps[s.AppID].add(c, load, backlogsBudget) })
	}
	var calls []int
	for _, app := range apps {
		calls = append(calls, app.calls)
	}
	t.scheduler.SetAppShare(max(fairShare(calls, limit/callsDivisor), minCallsShare))
	closeDownTo(apps, backlogsBudget)

	var trunks []int
	for s := range t.trunks.all() {
		trunks = append(trunks, s.Backlog())
	}
	t.limitTrunks(min(fairShare(trunks, backlogsBudget), t.router.cfg.Limits.trunkBytes()))
}

// limitTrunks bounds the output of each trunk, which closing a channel does not free.
func (t *term) limitTrunks(bytes int) {
	for s := range t.trunks.all() {
		s.SetMaxBacklog(bytes)
	}
}

// shedEdge closes connections of the apps that hold more than their share of the budget
// in backlogs at the edge. An edge cannot tell whose doing a backlog is.
func (r *Router) shedEdge(budget int) {
	apps := map[uint16]*appMemory{}
	for _, b := range r.edge.Backlogs(harmlessBacklog) {
		if apps[b.App] == nil {
			apps[b.App] = new(appMemory)
		}
		apps[b.App].addBacklog(backlog{b.GoAway, b.Bytes})
	}
	closeDownTo(apps, budget)
}

// closeDownTo brings the backlogs of all apps within the budget, at the cost of those that hold most.
func closeDownTo(apps map[uint16]*appMemory, budget int) {
	var backlogs []int
	for _, app := range apps {
		backlogs = append(backlogs, app.backlog)
	}
	share := fairShare(backlogs, budget)
	for _, app := range apps {
		app.closeDownTo(share)
	}
}

// add counts one of the app's connections. A provider is not answerable for the
// requests on their way to it, which their callers are charged for. Nor did it ask
// for the answer that it is sending. But that is charged to nobody, so only maxExempt
// bytes of an app's answers are left out.
func (m *appMemory) add(c *conn, load scheduler.Load, maxExempt int) {
	m.calls = load.AppBytes
	in, out := c.sock.Backlog()
	out = max(out-load.Bytes, 0)
	exempt := 0
	if c.session.Load().Sn != 0 {
		exempt = min(in, maxExempt-m.exempt)
	}
	m.exempt += exempt
	if own := in + out - exempt; own > harmlessBacklog {
		m.addBacklog(backlog{c.goAway, own})
	}
}

func (m *appMemory) addBacklog(b backlog) {
	m.backlog += b.bytes
	m.backlogs = append(m.backlogs, b)
}

// closeDownTo closes the connections with the largest backlogs until the rest are
// within share. Their clients resume and resend.
func (m *appMemory) closeDownTo(share int) {
	slices.SortFunc(m.backlogs, func(x, y backlog) int { return y.bytes - x.bytes })
	for _, b := range m.backlogs {
		if m.backlog <= share {
			return
		}
		b.goAway(wire.CodeSlow, "the router is short of memory, and this app's connections hold more than its share")
		m.backlog -= b.bytes
	}
}

// fairShare returns the most that the largest of the demands may be, for all to fit
// the budget. What a smaller demand leaves of an equal share goes to the larger ones.
// It sorts demands.
func fairShare(demands []int, budget int) int {
	slices.Sort(demands)
	share := budget
	for i, demand := range demands {
		share = budget / (len(demands) - i)
		if demand > share {
			break
		}
		budget -= demand
	}
	return share
}
