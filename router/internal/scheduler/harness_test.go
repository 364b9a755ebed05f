package scheduler

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// The apps that every fixture has, and billing's services.
const (
	billing, shop, reports uint16 = 2, 3, 4

	charge, lookup, unserved int16 = 1, 2, 3 // lookup is idempotent
)

var (
	largeLimits = Limits{Slots: 1 << 16, Bytes: 1 << 30, MaxPayload: 1000, InstanceBytes: 1 << 30, AppBytes: 1 << 30, AppRate: 1e9,
		AppStreams: 1 << 20, StreamBytes: 1 << 20}
	allFeatures = Features{Receipts: true, Streams: true, Endpoints: true}

	billingServices = []fsm.Service{{Name: "charge", ID: charge}, {Name: "lookup", ID: lookup}, {Name: "refund", ID: unserved}}
	billingOffers   = []fsm.Offer{{ID: charge}, {ID: lookup, Idempotent: true}}
)

// A fixture is a scheduler with its clients. It is the scheduler's Batch.
type fixture struct {
	testing.TB
	*Scheduler
	now      time.Duration
	epoch    uint32
	sessions uint64
	copies   int // counts the calls of SendAll
}

func newFixture(t testing.TB, limits Limits) *fixture {
	s := &fixture{TB: t, Scheduler: New(limits), epoch: 1}
	s.apply(fsm.Change{Apps: []*fsm.App{
		{Name: "billing", ID: billing, Services: billingServices},
		{Name: "shop", ID: shop, MayCall: []string{"*"}},
		{Name: "reports", ID: reports, MayCall: []string{"billing/ch*"}},
	}})
	return s
}

func (s *fixture) Now() time.Duration { return s.now }

func (s *fixture) Send(to Conn, f wire.Frame) {
	p := to.(*peer)
	p.inbox = append(p.inbox, slices.Clone(f))
}

func (s *fixture) SendAll(to []Conn, f wire.Frame) {
	s.copies++
	for _, conn := range to {
		s.Send(conn, f)
	}
}

func (s *fixture) apply(change fsm.Change) {
	change.Epoch = s.epoch
	s.Apply(s, change)
}

// advance moves the clock on and, like the router, ticks only if the scheduler has asked.
func (s *fixture) advance(d time.Duration) {
	s.now += d
	select {
	case <-s.TickDue():
		s.Tick(s)
	default:
	}
}

func (s *fixture) expectNoUsage() {
	s.Helper()
	if h := s.Usage(); h != (Usage{}) {
		s.Errorf("the scheduler still holds %+v", h)
	}
}

// start makes a detached session.
func (s *fixture) start(app uint16, sn uint8, offers ...fsm.Offer) *Session {
	s.sessions++
	s.apply(fsm.Change{Started: []*fsm.Session{{ID: s.sessions, AppID: app, Sn: sn, Services: offers}}})
	return s.Session(s.sessions)
}

func (s *fixture) caller(app uint16) *peer { return s.connect(s.start(app, 0), 0) }

func (s *fixture) provider(sn uint8, window int) *peer {
	return s.connect(s.start(billing, sn, billingOffers...), window)
}

func (s *fixture) connect(session *Session, window int) *peer {
	p := &peer{fixture: s, session: session}
	session.Attach(s, p, window, allFeatures, nil)
	return p
}

// A peer is one connection of a client.
type peer struct {
	fixture   *fixture
	session   *Session
	inbox     []wire.Frame
	congested bool
	unsent    int
	lastID    uint32
}

func (p *peer) Congested() bool { return p.congested }
func (p *peer) Unsent() int     { return p.unsent }

// drop closes the connection. The session goes on.
func (p *peer) drop() { p.session.Detach(p.fixture, p) }

// resume returns a new connection of the same session.
func (p *peer) resume(window int) *peer {
	next := p.fixture.connect(p.session, window)
	next.lastID = p.lastID
	return next
}

// leave ends the session.
func (p *peer) leave() {
	if p.session.instance != nil {
		p.fixture.epoch++
	}
	p.fixture.apply(fsm.Change{Ended: []fsm.Ending{{Session: &fsm.Session{ID: p.session.id}}}})
}

// A message is a call's frame, taken apart.
type message struct {
	wire.Header
	wire.Envelope
}

func (m message) frame() wire.Frame { return wire.AppendCall(nil, m.Header, &m.Envelope) }

// An option changes a request before it is sent.
type option func(*message)

func keyed(key string) option        { return func(m *message) { m.Key = []byte(key) } }
func toSn(sn uint8) option           { return func(m *message) { m.ToSn = sn } }
func toService(service int16) option { return func(m *message) { m.Service = service } }
func waiting(m *message)             { m.Flags |= wire.FlagWait }
func resent(m *message)              { m.Flags |= wire.FlagRetry }

// request makes a call to billing/charge, on a slot of its own, with a second to live.
func (p *peer) request(payload string, options ...option) message {
	p.lastID++
	m := message{
		wire.Header{ToID: billing, Service: charge, Kind: wire.KindRequest, MessageID: p.lastID},
		wire.Envelope{Stamp: wire.Stamp{Slot: uint16(p.lastID), Epoch: 1, Timeout: 1000}, Payload: []byte(payload)},
	}
	for _, o := range options {
		o(&m)
	}
	return m
}

func (p *peer) send(f wire.Frame) {
	p.fixture.Helper()
	if err := p.session.Handle(p.fixture, p, f); err != nil {
		p.fixture.Fatal(err)
	}
}

func (p *peer) call(payload string, options ...option) message {
	m := p.request(payload, options...)
	p.send(m.frame())
	return m
}

func (p *peer) resend(m message) {
	resent(&m)
	p.send(m.frame())
}

func (p *peer) cancel(m message) {
	m.Kind = wire.KindCancel
	p.send(m.frame())
}

// answer echoes the requests.
func (p *peer) answer(requests ...message) {
	for _, m := range requests {
		m.Header, m.Endpoint = m.Reply(wire.KindResponse), nil
		p.send(m.frame())
	}
}

// answerProbe takes the PROBE that comes next, and claims those calls.
func (p *peer) answerProbe(held ...wire.CallID) {
	p.fixture.Helper()
	if len(p.inbox) == 0 || p.inbox[0].Header().Service != wire.OpProbe {
		p.fixture.Fatal("no PROBE came")
	}
	var body []byte
	for _, id := range held {
		body = wire.AppendCallID(body, id)
	}
	h := wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: p.inbox[0].Header().MessageID}
	p.inbox = p.inbox[1:]
	p.send(wire.AppendFrame(nil, h, body))
}

func (p *peer) idOf(m message) wire.CallID {
	return wire.CallID{Caller: p.session.id, Slot: m.Slot, MessageID: m.MessageID}
}

// take empties the inbox.
func (p *peer) take() (got []message) {
	for _, f := range p.inbox {
		e, _ := f.Envelope() // a PROBE has none
		got = append(got, message{f.Header(), e})
	}
	p.inbox = nil
	return got
}

// expect empties the inbox, which must read as want. A request or a response
// reads as its payload, with "+" in front for RETRY. An error reads as its code,
// with "?" behind for maybe_ran.
func (p *peer) expect(want string) []message {
	p.fixture.Helper()
	got := p.take()
	var words []string
	for _, m := range got {
		words = append(words, m.word())
	}
	if text := strings.Join(words, " "); text != want {
		p.fixture.Fatalf("session %d got %q, want %q", p.session.id, text, want)
	}
	return got
}

func (m message) word() string {
	var e wire.Error
	switch {
	case m.IsControl():
		return "PROBE"
	case m.Kind == wire.KindCancel:
		return "CANCEL"
	case m.Flags&wire.FlagRetry != 0:
		return "+" + string(m.Payload)
	case m.Kind != wire.KindError || json.Unmarshal(m.Payload, &e) != nil:
		return string(m.Payload)
	case e.MaybeRan:
		return e.Code + "?"
	}
	return e.Code
}

// serve answers calls one at a time, which must come in that order.
func (p *peer) serve(order string) {
	p.fixture.Helper()
	for word := range strings.FieldsSeq(order) {
		p.answer(p.expect(word)...)
	}
	p.expect("")
}
