package scheduler

import (
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/fsm"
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
	bytes    atomic.Int64 // payloads of its unanswered calls

	mu      sync.Mutex
	link    Conn // nil while detached
	ended   bool
	slots   []slot         // grows to the highest slot used
	tickets []*PendingPost // by slot, likewise, for posts
	// These two are about the present link.
	choked bool // it has had ErrSlow
	swept  bool // the calls that it did not resend have been cancelled
}

// A slot remembers where its last call went. That call may be long over.
type slot struct {
	target    *app
	messageID uint32
}

func (a *app) startSession(t Batch, record *fsm.Session) *Session {
	s := &Session{app: a, id: record.ID, sn: record.Sn}
	if len(record.Services) > 0 {
		a.mu.Lock()
		s.instance = a.addInstance(record)
		a.unlock(t)
	}
	return s
}

// Attach makes link the session's connection in place of any other, and sends
// it welcome before any call. It reports false if the session has ended.
func (s *Session) Attach(t Batch, link Conn, window int, welcome wire.Frame) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.setLink(link)
	if s.instance == nil {
		t.Send(link, welcome)
		return true
	}
	s.app.mu.Lock()
	defer s.app.unlock(t)
	t.Send(link, welcome)
	s.app.connect(t, s.instance, link, window)
	return true
}

// Detach tells the session that link has closed.
func (s *Session) Detach(t Batch, link Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link != link {
		return
	}
	s.setLink(nil)
	if s.instance != nil {
		s.app.mu.Lock()
		s.app.disconnect(t, s.instance)
		s.app.unlock(t)
	}
}

func (s *Session) setLink(link Conn) {
	if s.link == nil && link != nil {
		s.app.online.Add(1)
	} else if s.link != nil && link == nil {
		s.app.online.Add(-1)
	}
	s.link, s.choked, s.swept = link, false, false
}

// SetWindow changes how many calls the instance takes at once.
func (s *Session) SetWindow(t Batch, link Conn, window int) {
	s.app.mu.Lock()
	defer s.app.unlock(t)
	if in := s.instance; in != nil && in.link == link {
		in.window = window
		s.app.review(t, in)
	}
}

// end follows the committed end of the session, which began the given epoch if
// the session has services.
func (s *Session) end(t Batch, epoch uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.setLink(nil)
	if s.instance != nil {
		s.app.mu.Lock()
		s.app.removeInstance(t, s.instance, epoch)
		s.app.unlock(t)
	}
	for i := range s.slots {
		s.cancelSlot(t, uint16(i), nil)
	}
}

// Handle takes a frame of a call, or the answer to a PROBE, and may change it
// in place. An error ends the connection: it is ErrSlow or wraps
// wire.ErrMalformed.
func (s *Session) Handle(t Batch, link Conn, f wire.Frame) error {
	h := f.Header()
	if h.Service == wire.OpProbe-1 {
		return s.probeAnswered(t, link, h, f.Body())
	}
	e, err := f.Envelope()
	if err != nil {
		return err
	}
	switch h.Kind {
	case wire.KindRequest:
		return s.request(t, link, f, h, &e)
	case wire.KindCancel:
		s.cancel(t, link, e.Slot, h.MessageID)
	case wire.KindResponse, wire.KindError:
		s.answer(t, link, f, h, &e)
	}
	return nil
}
