package router

import (
	"runtime"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// Memory is short from shortFromPercent of the limit, until it falls below
	// shortUntilPercent. The collector needs the rest, and a flood goes on until it
	// next runs.
	shortFromPercent, shortUntilPercent = 50, 40
	// appBytesWhenShort is more than an app holds whose calls are being answered.
	appBytesWhenShort = 1 << 20
	// minBacklogShare is a backlog that never costs a client its connection.
	minBacklogShare = 64 << 10
)

// watchMemory sheds load while memory is short. That falls on those who hold
// much, so the other apps' calls go on.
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
			t.scheduler.SetAppBytes(min(appBytesWhenShort, limits.appBytes()))
			t.shedBacklogs(limits.Memory / 8)
		} else if t != nil && wasShort {
			t.scheduler.SetAppBytes(limits.appBytes())
		}
		// The live heap is measured by a collection, so only one can end the shortage.
		if short && time.Since(collected) > time.Second {
			runtime.GC()
			collected = time.Now()
		}
		wait.Sleep(r.ctx, tickInterval)
	}
}

// shedBacklogs closes the connections whose backlog is more than their share of
// budget. Their clients resume and resend.
func (t *term) shedBacklogs(budget int) {
	conns := slices.Collect(t.conns.all())
	share := max(budget/max(len(conns), 1), minBacklogShare)
	for _, c := range conns {
		if in, out := c.sock.Backlog(); in+out > share {
			c.goAway(wire.CodeSlow, "the router is short of memory, and this connection holds more than its share")
		}
	}
}
