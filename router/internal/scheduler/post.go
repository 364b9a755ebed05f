package scheduler

import (
	"cmp"
	"sync/atomic"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A Committer stores posts in the replicated state, and then calls
// [PendingPost.Answer] for each.
type Committer interface {
	// Enqueue is given each session's posts in the order sent, and must commit them
	// in that order. It copies the message, and neither blocks nor calls the scheduler.
	Enqueue(pending *PendingPost, post mailbox.Post)
}

// SetCommitter lets the scheduler take posts. It must be called before any frame is handled.
func (s *Scheduler) SetCommitter(c Committer) { s.committer = c }

// A PendingPost is a post that awaits its commit. Each copy of a resent post has its
// own, since it is the replicated state that tells them apart.
type PendingPost struct {
	caller *Session
	conn   Conn
	header wire.Header
	slot   uint16
	// endpoint is the name of the endpoint that it is for, if any.
	endpoint string
	// service counts the post until it is answered.
	service *service
	// held is what it counts against its app's memory, until it is answered.
	held int64
	// credit is what it counts against its session's bytes, until it is answered
	// or the caller gives it up.
	credit atomic.Int64
	trail  postTrail
}

// handlePost checks a request with FlagDurable and passes it to the committer.
// s.mu must be held.
func (s *Session) handlePost(b Batch, conn Conn, size int, h wire.Header, e *wire.Envelope) error {
	if s.throttled {
		return nil
	}
	h.FromID, h.FromSn, e.Caller = s.app.id, s.sn, s.id
	s.app.out.count(len(e.Payload))
	refusal := s.claimSlot(b, h, e, nil)
	s.releasePost(e.Slot)
	if refusal == nil {
		stored := *e // the message keeps its selector until it is delivered
		_, refusal = s.app.scheduler.takeSelector(h, &stored)
	}
	var fallback wire.Fallback
	if refusal == nil && len(e.Endpoint) > 0 {
		fallback, refusal = s.beginPostToEndpoint(b, h, e)
	}
	var svc *service
	trail := postTrail{arrived: b.Now(), bytes: len(e.Payload), traceID: wire.TraceID(e.Headers.Traceparent())}
	if refusal == nil {
		svc, refusal = s.beginPost(b, h, e, &trail)
	}
	if refusal != nil {
		s.countRefusedPost(h, e, refusal)
		s.refuse(b, conn, h, e.Stamp, refusal)
		return nil
	}
	overLimit := s.reserve(b, size)
	if overLimit != nil {
		svc.posts.Add(-1)
		s.throttled = true // a refusal would let the next post overtake this one
		return ErrSlow
	}

	pending := &PendingPost{caller: s, conn: conn, header: h, slot: e.Slot, endpoint: string(e.Endpoint), service: svc, held: int64(size + callOverhead)}
	pending.trail = trail
	pending.credit.Store(int64(len(e.Payload)))
	s.bytes.Add(int64(len(e.Payload)))
	s.hold(pending.held)
	for len(s.posts) <= int(e.Slot) {
		s.posts = append(s.posts, nil)
	}
	s.posts[e.Slot] = pending
	s.app.scheduler.committer.Enqueue(pending, mailbox.Post{
		App: h.ToID, Session: s.id, Slot: e.Slot, MessageID: h.MessageID,
		Retry: h.Flags&wire.FlagRetry != 0, Chained: h.Flags&wire.FlagChain != 0,
		Message: mailbox.Message{
			Service: h.Service, FromID: s.app.id, From: []byte(s.app.name),
			Key: e.Key, Headers: e.Headers, Payload: e.Payload,
			Endpoint: e.Endpoint, FromEndpoint: []byte(s.endpoint),
			Fallback: mailbox.Queue(fallback.App, fallback.Service), FallbackAfter: uint32(fallback.After.Milliseconds()),
		},
	})
	return nil
}

// beginPostToEndpoint takes the fallback off the headers of a post to an endpoint. It returns
// why the post must be refused, beyond what holds for any post, or nil.
func (s *Session) beginPostToEndpoint(b Batch, h wire.Header, e *wire.Envelope) (wire.Fallback, *wire.Error) {
	fallback, headers, err := wire.CutFallback(e.Headers)
	e.Headers = headers
	switch err := cmp.Or(err, names.CheckEndpoint(string(e.Endpoint))); {
	case string(e.Endpoint) == names.AllEndpoints:
		return fallback, wire.Errorf(wire.CodeBadRequest, "a post cannot go to all endpoints; post to each, or use a broadcast")
	case err != nil:
		return fallback, wire.Errorf(wire.CodeBadRequest, "%v", err)
	case h.ToID == fsm.ConsoleID:
		return fallback, wire.Errorf(wire.CodeBadRequest, "app %q is built in and has no endpoints", names.ConsoleApp)
	case s.app.scheduler.state.Load().Level() < fsm.Level1:
		return fallback, wire.Errorf(wire.CodeUnavailable, "endpoints work once every node of the cluster has been upgraded")
	case fallback == wire.Fallback{}:
		return fallback, nil
	}
	// The fallback is checked as the target of a post of its own. That counts as a use of its
	// service, whose name is thus not freed before the stored message protects it.
	h.ToID, h.Service = fallback.App, fallback.Service
	svc, refusal := s.beginPost(b, h, e, nil)
	if refusal != nil {
		refusal.Message = "for its fallback: " + refusal.Message
		return fallback, refusal
	}
	svc.posts.Add(-1)
	return fallback, nil
}

// beginPost counts a post against its service, or returns why it must be refused. It
// completes trail, unless that is nil.
func (s *Session) beginPost(b Batch, h wire.Header, e *wire.Envelope, trail *postTrail) (*service, *wire.Error) {
	target := s.app.scheduler.app(h.ToID)
	if target == nil {
		return nil, s.noSuchApp(h)
	}
	target.mu.Lock()
	defer target.mu.Unlock()
	svc := target.services[h.Service]
	if refusal := s.checkPost(target, svc, h, e); refusal != nil {
		return nil, refusal
	}
	svc.lastUsed = b.Now()
	svc.posts.Add(1)
	if trail != nil {
		trail.target, trail.sampled = target, target.sample(b.Now())
	}
	return svc, nil
}

// checkPost is checkRequest for a post.
func (s *Session) checkPost(target *app, svc *service, h wire.Header, e *wire.Envelope) *wire.Error {
	maxHeaders := wire.MaxPostHeaders
	if len(e.Endpoint) > 0 || s.endpoint != "" {
		maxHeaders = wire.MaxEndpointPostHeaders
	}
	switch refusal := s.checkRequest(target, svc, h, e); {
	case refusal != nil:
		return refusal
	case s.app.scheduler.committer == nil:
		return wire.Errorf(wire.CodeBadRequest, "this router has no mailboxes")
	case svc == nil:
		return wire.Errorf(wire.CodeNoService, "app %q has no service with the id %d", target.name, h.Service)
	case h.ToSn != 0:
		return wire.Errorf(wire.CodeBadRequest, "a post goes to an app's mailbox, and cannot name an instance")
	case len(e.Payload) > mailbox.MaxPayload:
		return wire.Errorf(wire.CodeTooLarge, "the payload has %d bytes; the limit for a post is %d", len(e.Payload), mailbox.MaxPayload)
	case len(e.Headers) > maxHeaders:
		return wire.Errorf(wire.CodeTooLarge, "the headers take %d bytes; the limit for a post is %d", len(e.Headers), maxHeaders)
	}
	return nil
}

// releasePost gives the session back the credit of the slot's post. The post
// cannot be cancelled, and is committed all the same.
func (s *Session) releasePost(slot uint16) {
	if int(slot) < len(s.posts) && s.posts[slot] != nil {
		s.posts[slot].release()
		s.posts[slot] = nil
	}
}

func (p *PendingPost) release() { p.caller.bytes.Add(-p.credit.Swap(0)) }

// Target returns the app that the post is for, and the name of its endpoint if it is for one.
func (p *PendingPost) Target() (app uint16, endpoint string) { return p.header.ToID, p.endpoint }

// FromEndpoint reports whether an endpoint has made the post.
func (p *PendingPost) FromEndpoint() bool { return p.caller.endpoint != "" }

// Answer tells the caller that its post is stored, or else why not.
func (p *PendingPost) Answer(b Batch, refusal *wire.Error) {
	s, conn := p.caller, p.conn
	p.conn = nil // the post stays on its slot, and must not keep a connection alive
	p.release()
	p.service.posts.Add(-1)
	s.hold(-p.held)
	p.record(b, refusal)
	stamp := wire.Stamp{Caller: s.id, Slot: p.slot, Epoch: s.app.scheduler.Epoch()}
	if refusal != nil {
		s.refuse(b, conn, p.header, stamp, refusal)
		return
	}
	s.app.in.count(0)
	b.Send(conn, wire.AppendCall(nil, p.header.Reply(wire.KindResponse), &wire.Envelope{Stamp: stamp}))
}
