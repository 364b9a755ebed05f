package scheduler

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// An app is both the target of calls and the maker of others.
type app struct {
	core *Scheduler
	id   uint16
	name string

	// The app as a caller. Other apps' calls touch these, so they are atomic.
	policy  atomic.Pointer[Policy]
	held    atomic.Int64 // memory of its unanswered calls
	paidTo  atomic.Int64 // the time up to which its calls have used their rate
	online  atomic.Int64
	invalid atomic.Uint64
	in, out traffic

	// The app as a target.
	mu            sync.Mutex
	removed       bool
	watched       bool // it is in core.busy
	lastDeparture uint32
	services      map[int16]*service
	instances     []*instance // in order of sn
	calls         map[wire.CallID]*call
	deliveries    int // those of its calls that come from its mailbox and were never handed out
	deadlines     deadlines
	flows         map[uint64]*flow
	lanes         map[laneID]*lane
	edges         map[*app]*edge
	unnamed       adminapi.Outcomes // of calls to an id that no service has

	backlog list[*service] // those whose queue may have calls, in turn
	ready   list[*call]    // to be placed before the lock is released
	parked  list[*call]    // waiting for the instances to change
	stalled list[*call]    // waiting for their caller to read its answers
}

// A service is one id of an app, with the instances that serve it.
type service struct {
	id      int16
	name    string
	servers []*instance
	cursor  int // where the next search for the least loaded starts
	// idempotent is what all servers have declared, or the last ones had.
	idempotent bool
	queue      fairQueue // calls that any server may take
	turn       node[*service]
	outcomes   adminapi.Outcomes
}

func newApp(core *Scheduler, record *fsm.App) *app {
	return &app{
		core: core, id: record.ID, name: record.Name,
		services: make(map[int16]*service),
		calls:    make(map[wire.CallID]*call),
		flows:    make(map[uint64]*flow),
		lanes:    make(map[laneID]*lane),
		edges:    make(map[*app]*edge),
	}
}

// unlock places the calls that the work under the lock has made ready. Doing
// that last keeps the work itself free of recursion.
func (a *app) unlock(t Batch) {
	for a.ready.first != nil {
		a.place(t, a.ready.first.remove())
	}
	if !a.watched && len(a.calls) > 0 {
		a.watched = true
		a.core.leaf.Lock()
		a.core.busy = append(a.core.busy, a)
		a.core.leaf.Unlock()
	}
	a.mu.Unlock()
}

func (a *app) update(t Batch, record *fsm.App) {
	if old := a.policy.Load(); old == nil || !slices.Equal(old.entries, record.MayCall) {
		a.policy.Store(newPolicy(record.MayCall))
	}
	a.mu.Lock()
	defer a.unlock(t)
	a.lastDeparture = record.LastDeparture
	for _, s := range record.Services {
		if a.services[s.ID] == nil {
			svc := &service{id: s.ID, name: s.Name}
			svc.turn.value = svc
			a.services[s.ID] = svc
		}
	}
}

// remove fails the calls of an app whose sessions have ended.
func (a *app) remove(t Batch) {
	a.mu.Lock()
	defer a.unlock(t)
	a.removed = true
	for len(a.deadlines) > 0 {
		a.fail(t, a.deadlines[0], wire.Errorf(wire.CodeNotFound, "app %q was removed", a.name))
	}
	stats := a.stats()
	a.core.leaf.Lock()
	a.core.retired.Add(stats)
	a.core.leaf.Unlock()
}

func (a *app) instance(sn uint8) *instance {
	if i, ok := slices.BinarySearchFunc(a.instances, sn, compareSn); ok {
		return a.instances[i]
	}
	return nil
}

func compareSn(in *instance, sn uint8) int { return int(in.sn) - int(sn) }

func (a *app) servicesByID() []*service {
	return slices.SortedFunc(maps.Values(a.services), func(x, y *service) int { return int(x.id) - int(y.id) })
}
