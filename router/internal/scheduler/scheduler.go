package scheduler

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/calllog"
)

// A Conn is one connection of a client.
type Conn interface {
	// Congested reports whether the output to the client is half full. The
	// client's calls then wait, since their answers would only add to it.
	Congested() bool
	// Unsent returns the bytes in the output to the client, which leave in the order sent.
	Unsent() int
}

// A Batch is one run of work by one goroutine. It has the time, and gathers the
// frames to send.
type Batch interface {
	// Now is the time since any fixed moment.
	Now() time.Duration
	// Send copies f to the connection's output. It neither blocks nor calls the
	// scheduler. Once it has had to drop a frame for a connection, it drops all later ones.
	Send(to Conn, f wire.Frame)
	// SendAll is Send to many connections. It does not keep the slice.
	SendAll(to []Conn, f wire.Frame)
}

// Limits bound what clients can make the scheduler hold.
type Limits struct {
	// Slots bounds the unanswered calls of a session, and Bytes their payloads.
	Slots int
	Bytes int
	// MaxPayload bounds the payload of one request or answer.
	MaxPayload int
	// InstanceBytes of requests at one instance close its window.
	InstanceBytes int
	// AppBytes bounds the memory held by the unanswered calls that one app has
	// made, and AppRate how many it makes in a second.
	AppBytes int
	AppRate  int
	// AppStreams bounds the streams that one app has opened and accepted.
	AppStreams int
	// StreamBytes in the output to a client make the scheduler drop segments for it,
	// which their senders replay later.
	StreamBytes int
	// AskedEndpoints bounds the sessions of endpoints from earlier terms that a clean
	// departure asks for receipts. With more it asks none of them. Zero is fsm.MaxUnconfirmed.
	AskedEndpoints int
	// FanOutPerTick is how many endpoints of one app the broadcasts to all of them reach
	// between two ticks. It bounds how long they hold the app's lock. Zero is 4096.
	FanOutPerTick int
}

// A Scheduler is the routing state of one leader's term. It is safe for concurrent use.
type Scheduler struct {
	limits Limits
	// appShare is what SetAppShare has set.
	appShare atomic.Int64
	// epoch is the replicated counter that orders calls against departures (failover rule 5).
	epoch atomic.Uint32
	// state is the latest replicated state, which has the departures of endpoints.
	state     atomic.Pointer[fsm.Snapshot]
	committer Committer
	log       *calllog.Log
	// mailboxApp stands in for the calling app of the messages for endpoints.
	mailboxApp *app
	// unasked is set by the first change, and never changes.
	unasked unaskedEndpoints
	// marks numbers the moments that receipts are about.
	marks atomic.Uint64
	// askInherited asks the inherited sessions for a receipt, when one is first needed.
	askInherited sync.Once
	streams      streamTable
	// tickDue holds a value once there is work for Tick.
	tickDue chan struct{}
	// byID lets a call find its target without a lock.
	byID [math.MaxInt16 + 1]atomic.Pointer[app]

	// mu guards byName and sessions, and is held while a change is applied.
	mu       sync.RWMutex
	byName   map[string]*app
	sessions map[uint64]*Session

	// leafMu guards the fields below it. No other lock is taken under it.
	leafMu  sync.Mutex
	busy    []*app         // the apps with calls or timers, which Tick must visit
	retired adminapi.Stats // of removed apps, and of calls to no app
	// inherited has the sessions from earlier terms that have given no receipt in this one.
	inherited list.List[Session]
}

// New returns a scheduler that knows no app and no session.
func New(limits Limits) *Scheduler {
	limits.AskedEndpoints = cmp.Or(limits.AskedEndpoints, fsm.MaxUnconfirmed)
	limits.FanOutPerTick = cmp.Or(limits.FanOutPerTick, defaultFanOut)
	s := &Scheduler{limits: limits, byName: make(map[string]*app), tickDue: make(chan struct{}, 1), log: calllog.New("", 0)}
	s.mailboxApp = &app{scheduler: s}
	return s
}

// SetAppShare refuses further calls of the apps whose unanswered calls hold more
// than n bytes, or of none if n is 0. An app that holds less may make a call of any size.
// While n is set, streams may also queue less for a client.
func (s *Scheduler) SetAppShare(n int) { s.appShare.Store(int64(n)) }

// Epoch returns the epoch to tell clients.
func (s *Scheduler) Epoch() uint32 { return s.epoch.Load() }

// Session returns the session with the id, or nil.
func (s *Scheduler) Session(id uint64) *Session {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.sessions[id]
}

// app returns the app with the id, or nil.
func (s *Scheduler) app(id uint16) *app {
	if int(id) >= len(s.byID) {
		return nil
	}
	return s.byID[id].Load()
}

// Apply takes a committed change of the apps and sessions. Sessions start detached.
// The first change must be the whole state that the term begins with.
func (s *Scheduler) Apply(b Batch, change fsm.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	inherited := s.sessions == nil
	if inherited {
		s.sessions = make(map[uint64]*Session, len(change.Started))
		s.noteUnasked(b, &change)
	}
	// The state comes first, so that a departure counts before its session is gone.
	s.state.Store(change.State)
	policyChanged := false
	for _, record := range change.Apps {
		a := s.app(record.ID)
		if a == nil {
			a = newApp(s, record)
			s.byName[a.name] = a
		}
		policy := a.policy.Load()
		a.update(b, record)
		policyChanged = policyChanged || policy != nil && policy != a.policy.Load()
		s.byID[a.id].Store(a)
	}
	if policyChanged {
		s.streams.resetForbidden(b)
	}
	for _, record := range change.Started {
		if startsFirst(record) {
			s.startSession(b, record, inherited)
		}
	}
	for _, ending := range change.Ended {
		if session := s.sessions[ending.Session.ID]; session != nil {
			delete(s.sessions, session.id)
			session.end(b, change.Epoch, ending)
		}
	}
	for _, record := range change.RemovedApps {
		a := s.byID[record.ID].Swap(nil)
		if a != nil {
			delete(s.byName, a.name)
			a.remove(b)
		}
	}
	for _, record := range change.Started {
		if !startsFirst(record) {
			s.startSession(b, record, inherited)
		}
	}
	// The epoch comes last. A call that carries it must never go to an instance
	// whose departure it counts (failover rule 5).
	s.epoch.Store(change.Epoch)
}

// startsFirst reports whether a new session starts before those of its change end. An
// endpoint's does, so that the calls which wait never find the endpoint offline while one
// login replaces another. An instance may need the number of the one that it replaces.
func startsFirst(record *fsm.Session) bool { return record.Endpoint != "" }

// TickDue signals when Tick has work. Until then it need not be called.
func (s *Scheduler) TickDue() <-chan struct{} { return s.tickDue }

func (s *Scheduler) askForTick() {
	select {
	case s.tickDue <- struct{}{}:
	default:
	}
}

// Tick fails the calls whose deadline has passed, tries again those that were held back
// for a congested caller, and takes broadcasts further. It visits only apps that have calls or timers.
// It also resumes the streams whose receivers had no room.
func (s *Scheduler) Tick(b Batch) {
	s.resumeBacklogged(b)
	s.leafMu.Lock()
	busy := s.busy
	s.busy = nil
	s.leafMu.Unlock()
	for _, a := range busy {
		a.mu.Lock()
		a.inBusy = false
		a.expire(b)
		a.runTimers(b)
		a.reviewAbandoned(b)
		a.ready.TakeAll(&a.congested)
		a.fannedOut = 0
		a.ready.TakeAll(&a.fanningOut)
		a.unlock(b)
	}
}
