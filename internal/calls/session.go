package calls

import (
	"cmp"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/streams"
	"github.com/soe-router/soe/internal/wire"
)

// Never is later than every deadline.
const Never = deadline.Never

// Config sets up a Session. Only NewToken is required.
type Config struct {
	// NewToken makes the token of each session.
	NewToken func() string
	// NewTask allocates a task, so that its owner can embed it in a larger object.
	NewTask func() *Task
	// Interrupt is told, once, of a running task that should stop.
	Interrupt func(*Task)
	// Borrows reports whether a service's tasks need their Payload only until Finish.
	Borrows func(service int16) bool

	// Window is how many tasks run at once.
	Window int
	// MaxRecords is how many calls are remembered per calling app.
	MaxRecords int
	// MaxAnswerBytes is how much of their answers is kept, over all apps.
	MaxAnswerBytes int
	// Streams bounds the session's streams.
	Streams streams.Limits
}

// The defaults of a Config. A caller takes one record per slot that it uses, so
// this is room for 10,000 sessions with 100 calls in flight each, or for 700 new
// sessions a second with 16 each and deadlines of 30 s.
const (
	DefaultMaxRecords     = 1 << 20
	DefaultMaxAnswerBytes = 64 << 20
)

// A Session is one client's state across connections, leaders and, when a
// session ends, the sessions that follow it.
type Session struct {
	Caller   Caller
	Provider Provider
	Streams  streams.Table

	newToken func() string
	token    string // empty until the session's first login
	id       uint64 // 0 until a login is answered
	cluster  string // of the last answered login

	terms    map[string]uint64 // the highest seen, by cluster id
	dialed   leader            // of the connection in use
	attached bool
}

// A leader is known by its cluster and its term.
type leader struct {
	cluster string
	term    uint64
}

// NewSession returns a session that has not logged in yet.
func NewSession(cfg Config) *Session {
	s := &Session{newToken: cfg.NewToken, terms: map[string]uint64{}}
	s.Provider = Provider{
		newTask:   cfg.NewTask,
		interrupt: cfg.Interrupt,
		borrows:   cfg.Borrows,
		window:    cmp.Or(cfg.Window, wire.DefaultWindow),
		cache: dedupCache{
			maxRecords: cmp.Or(cfg.MaxRecords, DefaultMaxRecords),
			maxBytes:   cmp.Or(cfg.MaxAnswerBytes, DefaultMaxAnswerBytes),
		},
	}
	s.Streams.Init(cfg.Streams)
	return s
}

// ObserveTerm notes a leader's term, and reports whether the client may log in there.
// A client never goes back to a lower term (failover rule 1), because an older
// leader may still dispatch a call that the client has told a newer one it does
// not hold.
func (s *Session) ObserveTerm(h *wire.Hello) bool {
	if h.Term < s.terms[h.Cluster] {
		return false
	}
	s.terms[h.Cluster] = h.Term
	return true
}

// Supersedes reports whether h is from a later leader of the same cluster, and so
// worth leaving the current connection for.
func (s *Session) Supersedes(h *wire.Hello) bool {
	return h.Cluster == s.dialed.cluster && h.Term > s.dialed.term
}

// SameLeader reports whether h is from the leader of the current connection.
func (s *Session) SameLeader(h *wire.Hello) bool { return s.dialed == leader{h.Cluster, h.Term} }

// Login leaves the former connection for the one that sent h, and returns the
// token and resume flag of its LOGIN_REQ. If ok is false nothing has changed,
// and the new connection must not be used.
func (s *Session) Login(h *wire.Hello) (token string, resume, ok bool) {
	current := s.ObserveTerm(h)
	if !current {
		return "", false, false
	}
	s.Detach()
	s.dialed = leader{h.Cluster, h.Term}
	s.Caller.mayOpen = slices.Contains(h.Features, wire.FeatureStreams)
	s.Caller.mayName = slices.Contains(h.Features, wire.FeatureEndpoints)
	s.Caller.maySelect = slices.Contains(h.Features, wire.FeatureSteering)
	s.Caller.mayAsk = slices.Contains(h.Features, wire.FeatureExpiry)
	if s.token == "" {
		s.token = s.newToken()
	}
	return s.token, s.id != 0, true
}

// Attach takes the answer to the last Login, and reports whether it resumed the
// session. From here on frames are taken and sent, the resends first.
func (s *Session) Attach(now time.Duration, w *wire.Welcome) (resumed bool) {
	resumed = w.Session == s.id && s.dialed.cluster == s.cluster
	if !resumed {
		s.dropCalls()
		if s.cluster != "" && s.cluster != s.dialed.cluster {
			// The calls that wait were addressed with the other cluster's ids.
			s.Caller.FailAll(wire.CodeUnavailable, "the cluster was replaced before the call was sent")
		}
	}
	s.id, s.cluster, s.attached = w.Session, s.dialed.cluster, true
	s.Caller.attach(w)
	s.Provider.attach(now, w, resumed)
	if !s.Caller.mayOpen {
		s.Streams.EndAll(wire.CodeUnsupported, noStreams)
	}
	s.Streams.Attach(w)
	return resumed
}

// AcceptStream makes the provider's end of the stream that a task opens, and returns the
// answer to its OPEN. The task may have outlasted a failover to a leader without streams.
func (s *Session) AcceptStream(t *Task, w streams.Watcher) (stream *streams.Stream, answer []byte, refusal *wire.Error) {
	if !s.Caller.mayOpen {
		return nil, nil, wire.Errorf(wire.CodeUnsupported, noStreams)
	}
	return s.Streams.Accept(t.Header, t.ID.Caller, t.Payload, w)
}

// Attached reports whether the session is logged in on a connection.
func (s *Session) Attached() bool { return s.attached }

// Detach gives the connection up. No frame from it may be passed to Receive
// afterwards, and nothing that Output has returned may go to another.
func (s *Session) Detach() {
	s.attached = false
	s.Caller.detach()
	s.Provider.detach()
}

// End gives the session up: the calls that were sent fail, and the calls that
// were taken are interrupted and forgotten. Calls that were never sent wait
// for the next session.
func (s *Session) End() {
	s.Detach()
	s.dropCalls()
	s.token, s.id = "", 0
}

// EndWith is End for a known cause, with which the streams then fail.
func (s *Session) EndWith(code, message string) {
	s.Streams.EndAll(code, message)
	s.End()
}

// dropCalls fails or forgets the calls and streams that belong to a session that is over.
func (s *Session) dropCalls() {
	s.Caller.end()
	s.Provider.end()
	s.Streams.EndAll(wire.CodeOutcomeUnknown, "this client's session ended while the stream was open")
}

// An Action is what a client does after a GOAWAY or a failed login.
type Action int

// The actions. All but Search mean that the connection is over.
const (
	Reconnect Action = iota // log in again, to the same session or a new one
	Search                  // keep the connection, and look for a higher term
	Refused                 // fail calls at once, and retry slowly
	RenewKey                // get a new key for the endpoint, and log in to a new session
	StayOut                 // never log in again, since a newer login has the endpoint's name
)

// HandleRejection takes the code of a GOAWAY or of a failed login. It detaches
// or ends the session as the code requires, and says what to do next.
func (s *Session) HandleRejection(code, message string) Action {
	switch code {
	case wire.CodeNoLeader:
		return Search
	case wire.CodeExpired, wire.CodeKicked, wire.CodeSessionExpired:
		s.End()
	case wire.CodeBanned, wire.CodeRevoked, wire.CodeBadCredentials:
		s.shutOut(code, message)
		return Refused
	case wire.CodeReplaced:
		s.shutOut(code, message)
		return StayOut
	case wire.CodeKeyExpired:
		// The calls that were never sent wait, since the client may get a new key at once.
		s.EndWith(code, message)
		return RenewKey
	default:
		s.Detach()
	}
	return Reconnect
}

// shutOut ends the session, and fails its streams and the calls that wait with the error.
func (s *Session) shutOut(code, message string) {
	s.EndWith(code, message)
	s.Caller.FailAll(code, message)
}

// Receive takes a frame from the attached connection, and keeps no reference to
// it. It ignores events, and control frames other than PROBE, LEADER and the
// answer to HEARTBEAT. An error means that the router broke the protocol.
func (s *Session) Receive(now time.Duration, f wire.Frame) error {
	h := f.Header()
	if s.attached && h.Kind == wire.KindNotice && h.Service == wire.OpLeader {
		return s.handleLeaderChange(now, f)
	}
	if !s.attached || h.Kind == wire.KindNotice {
		return nil
	}
	if h.IsControl() {
		return s.handleControl(now, h, f)
	}
	if h.Kind == wire.KindStream {
		return s.Streams.Receive(now, f)
	}
	e, err := f.Envelope()
	if err != nil {
		return err
	}
	switch h.Kind {
	case wire.KindRequest, wire.KindOpen:
		s.Provider.handleRequest(now, h, &e)
	case wire.KindCancel:
		s.Provider.handleCancel(now, callID(h, &e))
	default:
		s.Caller.handleAnswer(now, h, &e)
	}
	return nil
}

// handleControl takes a PROBE, or the epoch in the answer to a HEARTBEAT.
func (s *Session) handleControl(now time.Duration, h wire.Header, f wire.Frame) error {
	switch {
	case h.Service == wire.OpProbe && h.Kind == wire.KindRequest:
		ids, err := wire.ParseProbe(f.Body())
		if err != nil {
			return err
		}
		s.Provider.handleProbe(now, h.MessageID, ids)
	case h.Service == wire.OpHeartbeat-1 && h.Kind == wire.KindResponse:
		var pulse wire.HeartbeatReply
		if err := f.Decode(&pulse); err != nil {
			return err
		}
		s.Caller.ObserveEpoch(pulse.Epoch)
	}
	return nil
}

// HasOutput reports whether Output has work to do.
func (s *Session) HasOutput() bool {
	return s.attached && (s.Provider.hasOutput() || s.Caller.hasOutput() || s.Streams.HasOutput())
}

// Output appends the frames to write next. Answers, calls and segments of
// streams come in that order. Each stop once they have passed limit bytes, so that
// none starves another. A call counts as sent from this moment, and no sooner.
func (s *Session) Output(now time.Duration, dst []byte, limit int) []byte {
	if !s.attached {
		return dst
	}
	dst = s.Provider.output(dst, len(dst)+limit)
	dst = s.Caller.output(now, dst, len(dst)+limit)
	return s.Streams.Output(dst, len(dst)+limit)
}

// NextDeadline returns when Expire is next needed, or Never.
func (s *Session) NextDeadline() time.Duration {
	return min(s.Caller.deadlines.Next(), s.Provider.cache.timers.Next(), s.Streams.NextDeadline())
}

// Expire fails the calls whose deadline has come, and forgets what is old enough.
func (s *Session) Expire(now time.Duration) {
	s.Caller.expire(now)
	s.Provider.expire(now)
	s.Streams.Expire(now)
}

func callID(h wire.Header, e *wire.Envelope) wire.CallID {
	return wire.CallID{Caller: e.Caller, Slot: e.Slot, MessageID: h.MessageID}
}

// before reports whether MessageId a was given out before b. They wrap, so only
// a quarter of their range counts. An id further back than that is no longer in
// any cache, and is taken for a new one.
func before(a, b uint32) bool { return a != b && b-a < 1<<30 }
