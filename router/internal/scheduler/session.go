package scheduler

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/names"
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
	endpoint string       // its name within its app, if it has one
	zone     string       // the value of its names.ZoneLabel
	instance *instance    // nil without services
	bytes    atomic.Int64 // the payloads of its unanswered calls and posts
	// forMailbox says that it only stands in for the caller of a MailboxConsumer.
	forMailbox bool
	// ofEndpoint says that it puts its endpoint online, as one that only makes calls does not.
	ofEndpoint bool
	sn         uint8

	// These are for a session with a name; see scope.go.
	scope       atomic.Pointer[Scope]
	heldBytes   atomic.Int64 // its part of app.heldBytes
	openStreams atomic.Int32 // its ends of bindings

	streams sessionStreams // under streamTable.mu

	node list.Node[Session] // in Scheduler.inherited, under Scheduler.leafMu
	// These four are changed under mu, and may be read without it.
	confirmed  atomic.Uint64 // the latest mark for which it has given a receipt
	detachedAt atomic.Int64  // when it lost its connection, or deadline.Never while it has one
	noReceipts atomic.Bool   // whether its latest connection came from a client that gives none
	// resendsUntil is when no resend can come any longer of the calls that it has made in this term.
	resendsUntil atomic.Int64

	// mu guards the fields below it.
	mu     sync.Mutex
	conn   Conn // nil while detached
	ended  bool
	slots  []slot         // it grows to the highest slot used
	posts  []*PendingPost // the last post on each slot; it grows likewise
	wanted uint64         // the latest mark for which a receipt was requested
	// rateUsed is like app.rateUsed, for the session's share.
	rateUsed time.Duration
	// These are about the current connection.
	hasEndpoints   bool // its client has wire.FeatureEndpoints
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

// startSession adds a new, detached session. An inherited one began in an earlier term.
// s.mu must be held.
func (s *Scheduler) startSession(b Batch, record *fsm.Session, inherited bool) {
	a := s.app(record.AppID)
	session := &Session{app: a, id: record.ID, sn: record.Sn, endpoint: record.Endpoint, zone: record.Labels[names.ZoneLabel]}
	session.ofEndpoint = record.Endpoint != "" && !record.CallOnly
	session.detachedAt.Store(int64(b.Now()))
	s.sessions[record.ID] = session
	if inherited && !s.unasked.includes(session) {
		s.leafMu.Lock()
		s.inherited.PushBack(&session.node, session)
		s.leafMu.Unlock()
	}
	if len(record.Services) == 0 && !session.ofEndpoint {
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	var e *endpoint
	if session.ofEndpoint {
		e = a.joinEndpoint(record.Endpoint)
	}
	if len(record.Services) > 0 {
		session.instance = a.addInstance(b, record, e, inherited)
	}
}

// Features are the optional parts of the protocol that a client has stated at its login.
type Features struct {
	Receipts  bool // wire.FeatureReceipts
	Streams   bool // wire.FeatureStreams
	Endpoints bool // wire.FeatureEndpoints
}

// Attach makes conn the session's connection in place of any other, and sends
// it welcome, unless that is nil, before any call. It reports false if the session has ended.
func (s *Session) Attach(b Batch, conn Conn, window int, features Features, welcome wire.Frame) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.setConn(conn)
	s.detachedAt.Store(int64(deadline.Never))
	s.noReceipts.Store(!features.Receipts)
	s.hasStreams, s.hasEndpoints = features.Streams, features.Endpoints
	if s.instance == nil {
		sendWelcome(b, conn, welcome)
	} else {
		// The lock makes the client's first frames wait until the instance is connected.
		s.app.mu.Lock()
		sendWelcome(b, conn, welcome)
		s.instance.noStreams, s.instance.noNames = !features.Streams, !features.Endpoints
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

func sendWelcome(b Batch, conn Conn, welcome wire.Frame) {
	if welcome != nil {
		b.Send(conn, welcome)
	}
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
	return s.bytes.Load() > 0 || s.openStreams.Load() > 0 || s.OwesAnswer()
}

// SetWindow changes how many calls the instance takes at once.
func (s *Session) SetWindow(b Batch, conn Conn, window int) {
	s.app.mu.Lock()
	defer s.app.unlock(b)
	if in := s.instance; in != nil && in.conn == conn {
		s.app.changeWindow(b, in, window)
	}
}

// end removes the session's instance and cancels its calls, once the end of the
// session is committed. If it has a number, that began the given epoch. The app's
// record says for whom the departure of a drained session counts.
func (s *Session) end(b Batch, epoch uint32, ending fsm.Ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.setConn(nil)
	s.confirm(allConfirmed)
	s.endStreams(b, ending.Reason)
	if s.instance != nil || s.ofEndpoint {
		s.app.mu.Lock()
		if !s.ofEndpoint && !ending.Drained {
			s.app.lastDeparture = epoch // no record follows if the app was removed
		}
		if s.instance != nil {
			s.app.removeInstance(b, s.instance)
		}
		if s.ofEndpoint {
			s.app.leaveEndpoint(s.endpoint)
		}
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
		s.handleCancel(b, conn, e.Slot, h.MessageID, e.Payload)
	case wire.KindResponse, wire.KindError:
		s.handleAnswer(b, conn, f, h, &e)
	}
	return nil
}
