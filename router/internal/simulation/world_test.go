package simulation

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sort"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/router/internal/scheduler"
)

const (
	ms = time.Millisecond
	// longTimeout is the timeout of a call that must outlast every fault.
	longTimeout = 30 * time.Second
)

// A world is the run of one schedule. Everything starts, then calls and faults
// mix, and then the faults stop so that every call can finish.
type world struct {
	*rand.Rand
	plan
	now    time.Duration
	events []event // sorted so that the next is last
	serial int     // orders the starts and ends of runs
	trace  io.Writer

	state   *fsm.State
	feed    *fsm.Feed // the newest leader's
	index   uint64    // of the last log entry
	leaders []*leader // by term, from 1
	clients []*client // every process that there has been
	calls   []*call
	ends    []*streamEnd
	lastID  uint64 // of a session, a token or a connection

	faultsOver bool
	forbidden  bool // whether the callers' app may have lost its permissions
	// departed has the addresses at which a session with services has ended. The other two
	// are by the name of an endpoint.
	departed            map[address]bool
	wasOffline, several map[string]bool

	keySides map[string][]keySide // where each key has gone under a split

	violations []violation
	reached    map[string]bool // the states passed to reach
}

// simulate runs the schedule of a seed. trace may be nil.
func simulate(seed uint64, trace io.Writer) (w *world) {
	w = &world{Rand: rand.New(rand.NewPCG(seed, 0)), trace: trace, state: fsm.New(), reached: map[string]bool{}, keySides: map[string][]keySide{}}
	w.departed, w.wasOffline, w.several = map[address]bool{}, map[string]bool{}, map[string]bool{}
	defer func() {
		if r := recover(); r != nil {
			w.violate(panicked, "%v\n%s", r, debug.Stack())
		}
	}()
	w.plan = w.newPlan()
	w.log("plan", "%+v", w.plan)
	w.boot()
	w.runFor(100 * ms)
	if w.MaxRecords > 0 && w.chance(0.7) {
		w.fillCaches()
	}

	for range w.Calls {
		at := w.upTo(w.Span)
		w.after(at, w.burst)
		if w.chance(w.FaultBursts) {
			w.after(at, w.faultBurst)
		}
	}
	w.runFor(w.Span + 30*ms)
	w.openWindows()
	w.runUntilSettled()
	w.check()
	return w
}

func (w *world) runUntilSettled() {
	for end := w.now + 2*longTimeout; !w.settled() && w.now < end; {
		w.runFor(100 * ms)
	}
}

// fillCaches makes calls, and then lets so much time pass that the providers forget them in
// the middle of the schedule. A call that one has refused may then run when it comes again.
func (w *world) fillCaches() {
	for range 12 {
		w.burst()
	}
	// Providers forget at whole seconds.
	forgotten := (w.now + longTimeout + calls.ForgetAfter).Truncate(time.Second) + time.Second
	w.runUntilSettled()
	for _, c := range w.clients {
		if c.offers == nil && !c.dead {
			c.logout() // its successor needs records of its own
		}
	}
	w.runFor(2*w.Grace + 100*ms)
	w.runUntilSettled()
	w.now = max(w.now, forgotten-w.upTo(w.Span)) // nothing is on its way, so only timers are late
	w.runFor(0)
	for range w.Providers {
		w.delayAnswers()
	}
}

// settled reports whether every call is over and nothing is on its way.
func (w *world) settled() bool {
	l, alive := w.leader(), 0
	for _, c := range w.clients {
		if c.dead {
			continue
		}
		alive++
		if !c.Attached() || c.conn.leader != l || !c.conn.idle() || c.Caller.Len()+c.Streams.Len() > 0 || !c.Provider.Idle() {
			return false
		}
	}
	return w.streamsDone() && !l.dead && len(l.sessions) == alive && w.state.Snapshot().Counts().Sessions == alive &&
		l.scheduler.Usage() == scheduler.Usage{}
}

func (w *world) leader() *leader { return w.leaders[len(w.leaders)-1] }

func (w *world) newID() uint64 {
	w.lastID++
	return w.lastID
}

func (w *world) nextSerial() int {
	w.serial++
	return w.serial
}

func (w *world) log(who any, format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%10.3f ms  %-8v %s\n", float64(w.now)/float64(ms), who, fmt.Sprintf(format, args...))
	}
}

// reach notes that the schedule got into a state worth testing.
func (w *world) reach(state string) { w.reached[state] = true }

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d) + 1)) }

// spread returns a random duration up to d, of any order of magnitude down to d/32.
func (w *world) spread(d time.Duration) time.Duration { return w.upTo(d >> w.IntN(6)) }

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

// An event is something that happens at a simulated time.
type event struct {
	at time.Duration
	do func()
}

// after schedules an event behind all that are due no later, so that events at
// one time run in the order scheduled.
func (w *world) after(d time.Duration, do func()) {
	at := w.now + d
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at <= at })
	w.events = slices.Insert(w.events, i, event{at, do})
}

// runFor runs the events of the next d, and moves the clock on by that much.
func (w *world) runFor(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 {
		last := len(w.events) - 1
		e := w.events[last]
		if e.at > end {
			break
		}
		w.events = w.events[:last]
		w.now = max(w.now, e.at)
		e.do()
	}
	w.now = end
}
