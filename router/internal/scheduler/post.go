package scheduler

import (
	"sync/atomic"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/wire"
)

// A Committer commits posts.
type Committer interface {
	// Enqueue is given each session's posts in the order sent, and must commit them
	// in that order. It copies the message, and neither blocks nor calls the core.
	Enqueue(ticket *PendingPost, post mailbox.Post)
}

// SetCommitter lets the core take posts. It must be called before any frame is handled.
func (c *Scheduler) SetCommitter(m Committer) { c.committer = m }

// A PendingPost is a post that awaits its commit. Each copy of a resent post has its
// own, since it is the replicated state that tells them apart.
type PendingPost struct {
	caller *Session
	link   Conn
	header wire.Header
	slot   uint16
	held   int64        // of its app's memory
	credit atomic.Int64 // of its session's bytes, until the caller gives it up
}

// post is request for a frame with FlagDurable. The session's lock is held.
func (s *Session) post(t Batch, link Conn, size int, h wire.Header, e *wire.Envelope) error {
	if s.choked {
		return nil
	}
	h.FromID, h.FromSn, e.Caller = s.app.id, s.sn, s.id
	s.app.out.count(len(e.Payload))
	refusal := s.claimSlot(t, h, e, nil)
	if s.releasePost(e.Slot); refusal == nil {
		refusal = s.checkPost(h, e)
	}
	if refusal != nil {
		s.refuse(t, link, h, e.Stamp, refusal)
		return nil
	}
	if s.app.spend(t, size) != nil {
		s.choked = true // a refusal would let the next post overtake this one
		return ErrSlow
	}

	ticket := &PendingPost{caller: s, link: link, header: h, slot: e.Slot, held: int64(size + callOverhead)}
	ticket.credit.Store(int64(len(e.Payload)))
	s.bytes.Add(int64(len(e.Payload)))
	s.app.held.Add(ticket.held)
	for len(s.tickets) <= int(e.Slot) {
		s.tickets = append(s.tickets, nil)
	}
	s.tickets[e.Slot] = ticket
	s.app.core.committer.Enqueue(ticket, mailbox.Post{
		App: h.ToID, Session: s.id, Slot: e.Slot, MessageID: h.MessageID,
		Retry: h.Flags&wire.FlagRetry != 0, Chained: h.Flags&wire.FlagChain != 0,
		Message: mailbox.Message{
			Service: h.Service, FromID: s.app.id, From: []byte(s.app.name),
			Key: e.Key, Headers: e.Headers, Payload: e.Payload,
		},
	})
	return nil
}

func (s *Session) checkPost(h wire.Header, e *wire.Envelope) *wire.Error {
	target := s.app.core.app(h.ToID)
	if target == nil {
		return s.noSuchApp(h)
	}
	target.mu.Lock()
	defer target.mu.Unlock()
	svc := target.services[h.Service]
	switch refusal := s.check(target, svc, h, e); {
	case refusal != nil:
		return refusal
	case s.app.core.committer == nil:
		return wire.Errorf(wire.CodeBadRequest, "this router has no mailboxes")
	case svc == nil:
		return wire.Errorf(wire.CodeNoService, "app %q has no service with the id %d", target.name, h.Service)
	case h.ToSn != 0:
		return wire.Errorf(wire.CodeBadRequest, "a post goes to an app's mailbox, and cannot name an instance")
	case len(e.Payload) > mailbox.MaxPayload:
		return wire.Errorf(wire.CodeTooLarge, "the payload has %d bytes; the limit for a post is %d", len(e.Payload), mailbox.MaxPayload)
	case len(e.Headers) > wire.MaxPostHeaders:
		return wire.Errorf(wire.CodeTooLarge, "the headers take %d bytes; the limit for a post is %d", len(e.Headers), wire.MaxPostHeaders)
	}
	return nil
}

// releasePost returns the credit of the slot's post, which is committed all the same.
func (s *Session) releasePost(slot uint16) {
	if int(slot) < len(s.tickets) && s.tickets[slot] != nil {
		s.tickets[slot].release()
		s.tickets[slot] = nil
	}
}

func (k *PendingPost) release() { k.caller.bytes.Add(-k.credit.Swap(0)) }

// App returns the app that the post is for.
func (k *PendingPost) App() uint16 { return k.header.ToID }

// Answer tells the caller that its post is stored, or else why not.
func (k *PendingPost) Answer(t Batch, refusal *wire.Error) {
	s, link := k.caller, k.link
	k.link = nil // the ticket stays on its slot, and must not keep a connection alive
	k.release()
	s.app.held.Add(-k.held)
	stamp := wire.Stamp{Caller: s.id, Slot: k.slot, Epoch: s.app.core.Epoch()}
	if refusal != nil {
		s.refuse(t, link, k.header, stamp, refusal)
		return
	}
	s.app.in.count(0)
	t.Send(link, wire.AppendCall(nil, k.header.Reply(wire.KindResponse), &wire.Envelope{Stamp: stamp}))
}
