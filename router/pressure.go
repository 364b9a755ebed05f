package router

import (
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

const (
	// Pressure starts and ends at these percentages of the memory limit. The
	// collector needs the rest, and a flood goes on until it next runs.
	pressureOn, pressureOff = 50, 40
	// appBytesUnderPressure is more than an app holds whose calls are being answered.
	appBytesUnderPressure = 1 << 20
	// minBacklogShare is a backlog that never costs a client its connection.
	minBacklogShare = 64 << 10
)

// watchMemory sheds load while memory is short. That falls on those who hold
// much, so the other apps' calls go on.
func (r *Router) watchMemory() {
	limits := r.cfg.Limits
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	collected := time.Now()
	for ; r.ctx.Err() == nil; r.pause(tickInterval, nil) {
		metrics.Read(samples)
		used := samples[0].Value.Uint64() + samples[1].Value.Uint64()
		percent, was := used*100/uint64(limits.Memory), r.pressure.Load()
		short := percent >= pressureOn || was && percent >= pressureOff
		if r.pressure.Store(short); short && !was {
			r.log.Warn("memory is short: refusing new sessions, and the calls of apps that hold much", "used", used, "limit", limits.Memory)
		} else if was && !short {
			r.log.Info("memory is no longer short", "used", used)
		}

		t := r.state.Load().routing
		if t != nil && short {
			t.core.SetAppBytes(min(appBytesUnderPressure, limits.appBytes()))
			t.shed(limits.Memory / 8)
		} else if t != nil && was {
			t.core.SetAppBytes(limits.appBytes())
		}
		// Only a collection tells that the pressure is over.
		if short && time.Since(collected) > time.Second {
			runtime.GC()
			collected = time.Now()
		}
	}
}

// shed closes the connections whose backlog is more than their share of budget.
// Their clients resume and resend.
func (t *term) shed(budget int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	share := max(budget/max(len(t.conns), 1), minBacklogShare)
	for c := range t.conns {
		if in, out := c.sock.Backlog(); in+out > share {
			c.goAway(wire.CodeSlow, "the router is short of memory, and this connection holds more than its share")
		}
	}
}
