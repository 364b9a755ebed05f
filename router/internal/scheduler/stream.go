package scheduler

import (
	"fmt"
	"sync"

	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wire"
)

// The ends of a stream keep its bytes, and the router only passes segments on. It may
// drop any of them, provided that it later has the sender replay (stream rule 3).
//
// Every segment names both sessions and the service. The first that a leader sees of a
// stream is checked like a call, and leaves a binding, whether the stream is new or began
// under an earlier leader. The binding counts as load, and says whom to tell when one end
// reconnects or is lost. The numbered stream rules are under "Streams" in docs/protocol.md.

// A streamTable has the bindings of one term.
type streamTable struct {
	// mu guards the fields below, the bindings, and each Session.streams. Passing a
	// segment on needs only the read lock, and no app's lock, so it holds up no call.
	// No other lock of the scheduler is taken under it.
	mu   sync.RWMutex
	byID map[wire.StreamID]*binding
	all  list.List[binding] // oldest first
	// backlogged has the sessions for which segments were dropped because their output was full.
	backlogged list.List[Session]
}

// sessionStreams is a session's part of the streamTable.
type sessionStreams struct {
	conn        Conn               // nil while it is detached, or if its client has no streams
	ended       bool               // whether the session has ended
	unsupported bool               // whether its client is known to have no streams
	ends        list.List[end]     // one for each binding, or two for a stream to itself
	owed        list.List[end]     // those of them that wait for room in its output
	node        list.Node[Session] // in streamTable.backlogged
}

// A binding is what the router knows of a stream.
type binding struct {
	id               wire.StreamID
	service          *service
	caller, provider end
	creator          *app // whose segment made it
	node             list.Node[binding]
	// unverified says that an endpoint over its share made it while its app had most of its
	// streams. An earlier leader may have admitted the stream, or the endpoint may have made
	// it up. So it is passed on, but it does not count against the OPENs of others.
	unverified bool
}

// An end is one side of a binding.
type end struct {
	binding *binding
	session *Session
	node    list.Node[end] // in sessionStreams.ends
	// owedNode is in sessionStreams.owed from when a segment for this end was dropped for
	// lack of room until the other end is told to replay.
	owedNode list.Node[end]
}

// ends returns the end that sends a segment, and the one that it is for.
func (k *binding) ends(fromProvider bool) (from, to *end) {
	if fromProvider {
		return &k.provider, &k.caller
	}
	return &k.caller, &k.provider
}

func (e *end) providing() bool { return e == &e.binding.provider }

func (e *end) peer() *end {
	_, peer := e.binding.ends(e.providing())
	return peer
}

// send passes a segment to the end as coming from its peer, unless the end is detached.
func (e *end) send(b Batch, f wire.Frame) {
	from, to := e.peer().session, e.session
	if to.streams.conn == nil {
		return
	}
	f.SetHeader(wire.Header{
		FromID: from.app.id, FromSn: from.sn, ToID: to.app.id, ToSn: to.sn,
		Service: e.binding.id.Service, Kind: wire.KindStream,
	})
	b.Send(to.streams.conn, f)
}

// tell sends the end a segment of the router's own.
func (e *end) tell(b Batch, op wire.SegmentOp, data []byte) {
	e.send(b, wire.AppendSegment(nil, &wire.Segment{ID: e.binding.id, Op: op, FromProvider: !e.providing(), Data: data}))
}

// handleSegment passes a segment on, or answers it with RESET.
func (s *Session) handleSegment(b Batch, conn Conn, f wire.Frame) error {
	segment, err := f.Segment()
	if err != nil {
		return err
	}
	sender, peer := segment.ID.Caller, segment.ID.Provider
	if segment.FromProvider {
		sender, peer = peer, sender
	}
	s.mu.Lock()
	current, hasStreams := s.conn == conn, s.hasStreams
	s.mu.Unlock()
	switch {
	case !current:
		return nil
	case !hasStreams:
		return errNoStreams
	case sender != s.id:
		return fmt.Errorf("%w: its segment comes from session %d, and names session %d as its sender", wire.ErrMalformed, s.id, sender)
	case segment.Op == wire.SegmentReplay:
		return fmt.Errorf("%w: only the router sends REPLAY", wire.ErrMalformed)
	}

	if outcome := segment.Outcome(); outcome != wire.OutcomeNone {
		s.countStream(b, segment.ID, outcome)
	}
	sched := s.app.scheduler
	passed := sched.passQuickly(b, f, &segment)
	if passed {
		return nil
	}
	if refusal := s.pass(b, f, &segment, sched.Session(peer)); refusal != nil {
		b.Send(conn, wire.AppendSegment(nil, &wire.Segment{
			ID: segment.ID, Op: wire.SegmentReset, FromProvider: !segment.FromProvider, Data: refusal.JSON(),
		}))
	}
	return nil
}

// passQuickly passes a segment on if that changes nothing in the table, and reports whether it did.
func (s *Scheduler) passQuickly(b Batch, f wire.Frame, segment *wire.Segment) bool {
	s.streams.mu.RLock()
	defer s.streams.mu.RUnlock()
	k := s.streams.byID[segment.ID]
	if k == nil || segment.Op == wire.SegmentReset {
		return false
	}
	from, to := k.ends(segment.FromProvider)
	if !s.hasRoomFor(to) {
		return false
	}
	forward(b, f, segment, from, to)
	return true
}

// pass takes any segment of the session's, and returns why its stream cannot go on, or
// nil. peer is the session that it names at the other end, or nil if there is none.
func (s *Session) pass(b Batch, f wire.Frame, segment *wire.Segment, peer *Session) *wire.Error {
	sched, t := s.app.scheduler, &s.app.scheduler.streams
	caller, provider := s, peer
	if segment.FromProvider {
		caller, provider = peer, s
	}
	svc := provider.offered(segment.ID.Service)

	t.mu.Lock()
	defer t.mu.Unlock()
	k := t.byID[segment.ID]
	if k == nil && (segment.Op == wire.SegmentReset || s.streams.ended) {
		return nil // an other end that still has the stream sends a segment, which is answered anew
	}
	if k == nil {
		if refusal := s.checkStream(caller, provider, svc); refusal != nil {
			return refusal
		}
		k = &binding{id: segment.ID, service: svc, creator: s.app}
		k.unverified = s.hasShareOfStreams() && s.app.openStreams.Load() >= int64(sched.limits.AppStreams*3/4)
		t.add(k, caller, provider)
	}
	from, to := k.ends(segment.FromProvider)
	if !sched.hasRoomFor(to) {
		t.owe(to)
		return nil
	}
	forward(b, f, segment, from, to)
	if segment.Op == wire.SegmentReset {
		t.remove(k)
	}
	return nil
}

// forward sends a client's segment to the other end. If that is detached, the segment
// is lost, and attachStreams later has it replayed.
func forward(b Batch, f wire.Frame, segment *wire.Segment, from, to *end) {
	if segment.Op == wire.SegmentData && to.session.streams.conn != nil {
		from.session.app.streamBytesOut.Add(uint64(len(segment.Data)))
		to.session.app.streamBytesIn.Add(uint64(len(segment.Data)))
	}
	to.send(b, f)
}

// offered returns the service with the id if the session provides it, or else nil. The
// session may be nil. It takes the lock of the session's app.
func (s *Session) offered(id int16) *service {
	if s == nil || s.instance == nil {
		return nil
	}
	s.app.mu.Lock()
	defer s.app.mu.Unlock()
	if svc := s.app.services[id]; s.instance.provides(svc) {
		return svc
	}
	return nil
}

// checkStream returns why the session's segment may not make a binding, or nil. One of
// caller and provider is the session itself, and the other may be nil.
func (s *Session) checkStream(caller, provider *Session, svc *service) *wire.Error {
	// This limit is twice that for an OPEN, so that no stream which one leader has
	// admitted is refused by the next.
	limit := 2 * s.app.scheduler.limits.AppStreams
	switch {
	case caller == nil || provider == nil || caller.streams.ended || provider.streams.ended:
		return wire.Errorf(wire.CodeOutcomeUnknown, "the session at the other end of the stream has ended")
	case svc == nil:
		return wire.Errorf(wire.CodeNoService, "the stream's provider does not provide its service")
	case caller.streams.unsupported || provider.streams.unsupported:
		return streamUnsupported()
	case !caller.mayCall(provider.app.name, svc.name):
		return streamNotAuthorized()
	case s.app.createdStreams >= limit:
		return wire.Errorf(wire.CodeOverloaded, "app %q has sent segments of %d streams, which is the limit", s.app.name, limit)
	case s.app.createdStreams >= limit*3/4 && s.hasShareOfStreams():
		return overShareOfStreams(s.app)
	}
	return nil
}

func streamUnsupported() *wire.Error {
	return wire.Errorf(wire.CodeUnsupported, "the client at the other end of the stream has no streams")
}

func streamNotAuthorized() *wire.Error {
	return wire.Errorf(wire.CodeNotAuthorized, "the may_call list of the stream's caller no longer covers its service")
}

// add enters a binding between two sessions.
func (t *streamTable) add(k *binding, caller, provider *Session) {
	if t.byID == nil {
		t.byID = make(map[wire.StreamID]*binding)
	}
	t.byID[k.id] = k
	t.all.PushBack(&k.node, k)
	k.caller, k.provider = end{binding: k, session: caller}, end{binding: k, session: provider}
	caller.streams.ends.PushBack(&k.caller.node, &k.caller)
	provider.streams.ends.PushBack(&k.provider.node, &k.provider)
	k.count(1)
}

// remove undoes add.
func (t *streamTable) remove(k *binding) {
	delete(t.byID, k.id)
	k.node.Remove()
	for _, e := range [...]*end{&k.caller, &k.provider} {
		e.node.Remove()
		e.owedNode.Remove()
	}
	k.count(-1)
}

// count counts the binding as load and against the limits if sign is 1, and takes that
// back if sign is -1.
func (k *binding) count(sign int) {
	k.creator.createdStreams += sign
	for _, s := range [...]*Session{k.caller.session, k.provider.session} {
		s.openStreams.Add(int32(sign))
		if !k.unverified {
			s.app.openStreams.Add(int64(sign))
		}
	}
	k.provider.session.app.acceptedStreams.Add(int64(sign))
	k.provider.session.instance.streams.Add(int64(sign))
}
