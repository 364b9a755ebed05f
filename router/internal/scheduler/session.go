package scheduler

import (
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// A Session is one login: a caller, and an instance too if it has services.
// Its methods that take a Conn ignore any but the session's current one.
type Session struct {
	// Owner is for the user of the scheduler to keep its own state of the session
	// in, so that it needs no second table by id. The scheduler never reads it.
	Owner any

	app      *app
	id       uint64
	sn       uint8
	instance *instance    // nil without services
	bytes    atomic.Int64 // the payloads of its unanswered calls and posts
	// forMailbox says that it only stands in for the caller of a MailboxConsumer.
	forMailbox bool

	streams sessionStreams // under streamTable.mu

	node list.Node[Session] // in Scheduler.inherited, under Scheduler.leafMu
	// These three are changed under mu, and may be read without it.
	confirmed  atomic.Uint64 // the latest mark for which it has given a receipt
	detachedAt atomic.Int64  // when it lost its connection, or deadline.Never while it has one
	noReceipts atomic.Bool   // whether its latest connection came from a client that gives none

	// mu guards the fields below it.
	mu     sync.Mutex
	conn   Conn // nil while detached
	ended  bool
	slots  []slot         // it grows to the highest slot used
	posts  []*PendingPost // the last post on each slot; it grows likewise
	wanted uint64         // the latest mark for which a receipt was requested
	// These are about the current connection.
	hasStreams     bool // its client has wire.FeatureStreams
	receipt        receiptState
	throttled      bool // it has had ErrSlow, so it may make no further call
	staleCancelled bool // the calls that it did not resend have been cancelled
}

// A slot remembers where its last call went. That call may be long over.
type slot struct {
	target    *app
	messageID uint32
}

// startSession returns a new, detached session of the app. An inherited one
// began in an earlier term. It takes a.mu.
func (a *app) startSession(b Batch, record *fsm.Session, inherited bool) *Session {
	s := &Session{app: a, id: record.ID, sn: record.Sn}
	s.detachedAt.Store(int64(b.Now()))
	if inherited {
		a.scheduler.leafMu.Lock()
		a.scheduler.inherited.PushBack(&s.node, s)
		a.scheduler.leafMu.Unlock()
	}
	if len(record.Services) > 0 {
		a.mu.Lock()
		s.instance = a.addInstance(record, inherited)
		a.unlock(b)
	}
	return s
}

// Features are the optional parts of the protocol that a client has stated at its login.
type Features struct {
	Receipts bool // wire.FeatureReceipts
	Streams  bool // wire.FeatureStreams
}

// Attach makes conn the session's connection in place of any other, and sends
// it welcome before any call. It reports false if the session has ended.
func (s *Session) Attach(b Batch, conn Conn, window int, features Features, welcome wire.Frame) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.setConn(conn)
	s.detachedAt.Store(int64(deadline.Never))
	s.noReceipts.Store(!features.Receipts)
	s.hasStreams = features.Streams
	if s.instance == nil {
		b.Send(conn, welcome)
	} else {
		// The lock makes the client's first frames wait until the instance is connected.
		s.app.mu.Lock()
		b.Send(conn, welcome)
		s.instance.noStreams = !features.Streams
		s.app.connect(b, s.instance, conn, window)
		s.app.unlock(b)
	}
	s.askForReceipt(b)
	if features.Streams {
		s.attachStreams(b, conn)
	} else {
		s.refuseStreams(b)
	}
	return true
}

// Detach tells the session that conn has closed.
func (s *Session) Detach(b Batch, conn Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != conn {
		return
	}
	s.setConn(nil)
	s.detachedAt.Store(int64(b.Now()))
	s.attachStreams(b, nil)
	if s.instance != nil {
		s.app.mu.Lock()
		s.app.disconnect(b, s.instance)
		s.app.unlock(b)
	}
}

// setConn replaces the connection, which may be nil. s.mu must be held.
func (s *Session) setConn(conn Conn) {
	if s.conn == nil && conn != nil {
		s.app.online.Add(1)
	} else if s.conn != nil && conn == nil {
		s.app.online.Add(-1)
	}
	s.conn, s.receipt, s.throttled, s.staleCancelled = conn, receiptState{}, false, false
}

// OwesAnswer reports whether calls wait for the session to answer a request or a PROBE.
func (s *Session) OwesAnswer() bool {
	if s.instance == nil {
		return false
	}
	s.app.mu.Lock()
	defer s.app.mu.Unlock()
	return s.instance.inFlight > 0 || s.instance.probe.sent > 0
}

// HasWork reports whether the session has streams, or unanswered calls in either
// direction. It overlooks a caller's calls that have no payload.
func (s *Session) HasWork() bool {
	if s.bytes.Load() > 0 || s.OwesAnswer() {
		return true
	}
	t := &s.app.scheduler.streams
	t.mu.RLock()
	defer t.mu.RUnlock()
	return s.streams.ends.Len() > 0
}

// SetWindow changes how many calls the instance takes at once.
func (s *Session) SetWindow(b Batch, conn Conn, window int) {
	s.app.mu.Lock()
	defer s.app.unlock(b)
	if in := s.instance; in != nil && in.conn == conn {
		in.setWindow(window)
		s.app.rebalance(b, in)
	}
}

// end removes the session's instance and cancels its calls, once the end of the
// session is committed. If it has services, that began the given epoch. The app's
// record says for whom the departure of a drained session counts.
func (s *Session) end(b Batch, epoch uint32, ending fsm.Ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.setConn(nil)
	s.confirm(allConfirmed)
	s.endStreams(b, ending.Reason)
	if s.instance != nil {
		s.app.mu.Lock()
		if !ending.Drained {
			s.app.lastDeparture = epoch // no record follows if the app was removed
		}
		s.app.removeInstance(b, s.instance)
		s.app.unlock(b)
	}
	for i := range s.slots {
		s.cancelSlot(b, uint16(i), nil)
	}
}

// Handle takes a frame of a call or a stream, or the answer to a PROBE, and may change it
// in place. An error ends the connection: it is ErrSlow or wraps
// wire.ErrMalformed.
func (s *Session) Handle(b Batch, conn Conn, f wire.Frame) error {
	h := f.Header()
	if h.Service == wire.OpProbe-1 && h.MessageID == receiptID {
		s.handleReceipt(b, conn)
		return nil
	}
	if h.Service == wire.OpProbe-1 {
		return s.handleProbeAnswer(b, conn, h, f.Body())
	}
	if h.Kind == wire.KindStream {
		return s.handleSegment(b, conn, f)
	}
	e, err := f.Envelope()
	if err != nil {
		return err
	}
	switch h.Kind {
	case wire.KindRequest, wire.KindOpen:
		return s.handleRequest(b, conn, f, h, &e)
	case wire.KindCancel:
		s.handleCancel(b, conn, e.Slot, h.MessageID)
	case wire.KindResponse, wire.KindError:
		s.handleAnswer(b, conn, f, h, &e)
	}
	return nil
}
