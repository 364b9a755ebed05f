package simulation

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/router/internal/scheduler"
)

const (
	ms = time.Millisecond
	// patience is the timeout of a call that must outlast every fault.
	patience = 30 * time.Second
)

// A world is one schedule: all starts, then calls and faults mix, then all heals.
type world struct {
	*rand.Rand
	plan
	now    time.Duration
	events events
	serial int // orders events at one time, and the starts and ends of runs
	trace  io.Writer

	state   *fsm.State
	feed    *fsm.Feed // the newest leader's
	index   uint64
	leaders []*leader // by term, from 1
	clients []*client // every process that there has been
	calls   []*call
	lastID  uint64 // of a session, a token or a connection

	violations []violation
	reached    map[string]bool
}

// simulate runs the schedule of a seed. trace may be nil.
func simulate(seed uint64, trace io.Writer) (w *world) {
	w = &world{Rand: rand.New(rand.NewPCG(seed, 0)), trace: trace, state: fsm.New(), reached: map[string]bool{}}
	defer func() {
		if r := recover(); r != nil {
			w.violate(panicked, "%v\n%s", r, debug.Stack())
		}
	}()
	w.plan = w.newPlan()
	w.log("plan", "%+v", w.plan)
	w.boot()
	w.runFor(100 * ms)

	for range w.Calls {
		at := w.upTo(w.Span)
		w.after(at, w.burst)
		if w.chance(w.Mishaps) {
			w.after(at, w.mishap)
		}
	}
	w.runFor(w.Span + 30*ms)
	w.heal()
	for end := w.now + 2*patience; !w.quiet() && w.now < end; {
		w.runFor(100 * ms)
	}
	w.check()
	return w
}

// quiet reports whether every call is over and nothing is on its way.
func (w *world) quiet() bool {
	l, alive := w.leader(), 0
	for _, c := range w.clients {
		if c.dead {
			continue
		}
		alive++
		if !c.Attached() || c.conn.leader != l || !c.conn.idle() || c.Caller.Len() > 0 || !c.Provider.Idle() {
			return false
		}
	}
	return !l.dead && len(l.sessions) == alive && w.state.Counts().Sessions == alive &&
		l.core.Usage() == scheduler.Usage{}
}

func (w *world) leader() *leader { return w.leaders[len(w.leaders)-1] }

func (w *world) newID() uint64 {
	w.lastID++
	return w.lastID
}

func (w *world) next() int {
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

// spread is up to d, and as often a small part of it as a large one.
func (w *world) spread(d time.Duration) time.Duration { return w.upTo(d >> w.IntN(6)) }

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

func (w *world) after(d time.Duration, do func()) {
	heap.Push(&w.events, &event{w.now + d, w.next(), do})
}

func (w *world) runFor(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		w.now = e.at
		e.do()
	}
	w.now = end
}

type event struct {
	at     time.Duration
	serial int
	do     func()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
