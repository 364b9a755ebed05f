package scheduler

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// An app is both the target of calls and the caller of other apps.
type app struct {
	scheduler *Scheduler
	id        uint16
	name      string

	// These are about the app as a caller. They are used under the locks of the
	// apps that it calls, so they are atomic.
	policy    atomic.Pointer[Policy]
	heldBytes atomic.Int64 // the memory of its unanswered calls
	rateUsed  atomic.Int64 // the time up to which its calls have used their rate
	online    atomic.Int64 // its attached sessions
	invalid   atomic.Uint64
	in, out   traffic

	// These count the app's ends of bindings, and the data of its segments.
	openStreams                   atomic.Int64
	acceptedStreams               atomic.Int64 // those at which it is the provider
	streamBytesIn, streamBytesOut atomic.Uint64
	// createdStreams counts the bindings that its segments have made, under streamTable.mu.
	createdStreams int

	// mu guards the fields below it, which are about the app as a target, and
	// the services, instances and calls that they lead to. Work that may make a
	// call ready must release it with unlock.
	mu      sync.Mutex
	removed bool
	inBusy  bool // whether it is in Scheduler.busy
	// These two say when its instances last left; see fsm.App.
	lastDeparture uint32
	unconfirmed   map[uint64]uint32
	services      map[int16]*service
	retired       fsm.IDSet // the service ids that are never used again
	pool                    // of the instances that have a number
	calls         map[wire.CallID]*call
	inFlight      int // the pending calls and the broadcasts that have started, without their legs
	// deadlines has every call that is not abandoned.
	deadlines deadline.Heap[call]
	// waitingMessages counts the calls that come from its mailbox and were never dispatched.
	waitingMessages int
	callers         map[*app]*callerStats
	unnamed         adminapi.Outcomes // of calls to an id that no service has
	sampleUsed      time.Duration     // the time up to which its calls have used up the call log's sample

	requestsIn, answersOut lockedTraffic // at its instances, and not counted in in and out

	split     *fsm.Split // nil if it has none; replaced only by one that differs
	hasTimers bool       // whether runTimers may have work
	// departedCounts has the statistics of the instances that have left.
	departedCounts labelSums

	lines     list.List[waitingLine] // those that may have calls, in round-robin order
	ready     list.List[call]        // to be placed before the lock is released
	congested list.List[call]        // waiting for their caller to read its answers

	endpoints map[string]*endpoint
	// fleet has the endpoints that have had a session, and some that are gone. Its entries
	// are never overwritten, so a broadcast can keep the slice for as long as it needs.
	fleet []*endpoint
	// withAbandoned has the instances whose abandoned calls the next tick must look at.
	withAbandoned []*instance
	legs          map[legID]*call // of its broadcasts
	fanningOut    list.List[call] // the broadcasts that go on after the next tick
	fannedOut     int             // how many endpoints broadcasts have reached since the last
	// These two are buffers of providersOf and sendToRecipients.
	candidates []*instance
	recipients []Conn
}

// A pool is the instances among which a call is placed: those of an app that have a
// number, or the sessions of one endpoint. An order key holds within one pool.
type pool struct {
	instances  []*instance     // in order of sn, and else the oldest first
	unroutable list.List[call] // waiting for the instances to change
	// These two are nil until a call has a key.
	keyQueues  map[keyQueueID]*keyQueue
	affinities map[uint64]*keyAffinity // by the hash of the key
}

// A service is one service id of an app, with the instances that provide it.
type service struct {
	id        int16
	name      string
	providers []*instance // in the app's own pool
	cursor    int         // the index of the provider that leastLoaded last chose
	// idempotent says that all providers have declared it so. With no provider
	// left, it stays as it was. declared says that it has had a provider in this term.
	idempotent, declared bool

	// steered says that a rule applies to every call, which then waits in the line of its group.
	steered bool

	line          waitingLine // the calls that any provider may take
	outcomes      adminapi.Outcomes
	groups        map[groupKey]*group
	splitPosition int // that of the last call without a key; see sideOf
	// usualTime is a moving average of the time that its instances take for an answer.
	usualTime time.Duration
	// batchCalls counts the calls that nextProvider has placed in the batch with the time batchAt.
	batchAt    time.Duration
	batchCalls int

	// These tell whether its name can be freed; see unused.go.
	lastUsed time.Duration // when it was named, called or posted to, or lost a provider
	posts    atomic.Int32  // that await their commit; it falls without the lock
	closed   bool
	// endpointProviders counts the sessions of endpoints that provide it.
	endpointProviders int
}

// provided reports whether any session provides the service, an endpoint's included.
func (svc *service) provided() bool { return len(svc.providers)+svc.endpointProviders > 0 }

func newApp(s *Scheduler, record *fsm.App) *app {
	return &app{
		scheduler: s, id: record.ID, name: record.Name,
		services: make(map[int16]*service),
		calls:    make(map[wire.CallID]*call),
		callers:  make(map[*app]*callerStats),
	}
}

// unlock places the calls that the work under the lock has made ready, and then
// releases the lock. Placing them last keeps that work free of recursion.
func (a *app) unlock(b Batch) {
	for a.ready.Len() > 0 {
		a.place(b, a.ready.PopFront())
	}
	if !a.inBusy && (len(a.calls)+len(a.legs) > 0 || a.hasTimers) {
		a.inBusy = true
		s := a.scheduler
		s.leafMu.Lock()
		s.busy = append(s.busy, a)
		s.leafMu.Unlock()
		s.askForTick()
	}
	a.mu.Unlock()
}

// update takes over the app's replicated record. It takes a.mu.
func (a *app) update(b Batch, record *fsm.App) {
	if old := a.policy.Load(); old == nil || !slices.Equal(old.entries, record.MayCall) {
		a.policy.Store(newPolicy(record.MayCall))
	}
	a.mu.Lock()
	defer a.unlock(b)
	a.lastDeparture, a.unconfirmed = record.LastDeparture, record.Unconfirmed
	for _, s := range record.Services {
		if a.services[s.ID] == nil {
			svc := &service{id: s.ID, name: s.Name, lastUsed: b.Now()}
			svc.line.service, a.services[s.ID] = svc, svc
		}
	}
	a.retired = record.Retired
	a.dropRetired()
	a.setSplit(record.Split)
}

// remove fails the calls for a removed app, whose sessions have ended already,
// and keeps its statistics in the totals. It takes a.mu.
func (a *app) remove(b Batch) {
	a.mu.Lock()
	defer a.unlock(b)
	a.removed = true
	for a.deadlines.Len() > 0 {
		a.fail(b, a.deadlines.Due(deadline.Never), wire.Errorf(wire.CodeNotFound, "app %q was removed", a.name))
	}
	stats := a.stats()
	s := a.scheduler
	s.leafMu.Lock()
	s.retired.Add(stats)
	s.leafMu.Unlock()
}

// instance returns the instance with the number, or nil.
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
