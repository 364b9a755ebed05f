package delivery

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A modelEndpoint keeps failover rule 3, and runs each handler at the moment that it reads the request.
type modelEndpoint struct {
	*world
	name    string // empty for an instance of the app
	session uint64 // 0 while it is away
	conn    *modelConn
	runs    []*modelRun // of this session
}

// A modelConn has the frames that are on their way down to an endpoint, and up from it.
type modelConn struct{ down, up []wire.Frame }

func (*modelConn) Congested() bool { return false }
func (*modelConn) Unsent() int     { return 0 }

// A modelRun is one run of a handler.
type modelRun struct {
	id      wire.CallID
	message *modelMessage
	term    uint64
	failed  bool
	// reported says that a leader has had its answer.
	reported bool
}

func callOf(f wire.Frame) wire.CallID {
	return wire.CallID{Caller: f.Stamp().Caller, Slot: f.Stamp().Slot, MessageID: f.Header().MessageID}
}

func (e *modelEndpoint) find(id wire.CallID) *modelRun {
	if i := slices.IndexFunc(e.runs, func(r *modelRun) bool { return r.id == id }); i >= 0 {
		return e.runs[i]
	}
	return nil
}

func (e *modelEndpoint) act() {
	switch n := e.random.IntN(80); {
	case n < 2:
		e.logOut()
	case n < 3 || n < 10 && e.session == 0:
		e.logIn()
	case n < 4:
		e.disconnect()
	case n < 20:
		e.connect([]int{0, 1, 8, 8}[e.random.IntN(4)])
	case n < 50:
		e.read()
	default:
		e.write()
	}
}

// catchUp connects, and exchanges all frames.
func (e *modelEndpoint) catchUp() {
	e.connect(8)
	for e.conn != nil && len(e.conn.down)+len(e.conn.up) > 0 {
		e.read()
		e.write()
	}
}

// logIn replaces the session, if there is one.
func (e *modelEndpoint) logIn() {
	if e.name == "" {
		e.logOut()
	}
	e.forgetSession()
	id := 1<<32 + e.state.Snapshot().Index()
	e.session = e.commit(fsm.Command{Login: &fsm.Login{MaxSessions: 9, Session: fsm.Session{
		ID: id, AppID: tillApp, Endpoint: e.name, Token: fmt.Sprint(id), Services: []fsm.Offer{{Name: "s1"}, {Name: "s2"}},
	}}}).Session.ID
}

func (e *modelEndpoint) logOut() {
	e.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{e.session}, Reason: fsm.ReasonExpired}})
	e.forgetSession()
}

func (e *modelEndpoint) forgetSession() {
	for _, run := range e.runs {
		if !run.failed && !run.reported && run.term == e.term {
			run.message.unreported = true
		}
	}
	e.session, e.conn, e.runs = 0, nil, nil
}

func (e *modelEndpoint) connect(window int) {
	if session := e.scheduler.Session(e.session); session != nil && e.conn == nil {
		e.conn = new(modelConn)
		session.Attach(e.world, e.conn, window, scheduler.Features{Endpoints: true}, nil)
	}
}

func (e *modelEndpoint) disconnect() {
	if e.conn != nil {
		e.scheduler.Session(e.session).Detach(e.world, e.conn)
		e.conn = nil
	}
}

// read takes the next frame from the leader, and answers it.
func (e *modelEndpoint) read() {
	c := e.conn
	if c == nil || len(c.down) == 0 {
		return
	}
	f := c.down[0]
	c.down = c.down[1:]
	switch h := f.Header(); {
	case h.Service == wire.OpProbe:
		ids, err := wire.ParseProbe(f.Body())
		e.must(err)
		var held []byte
		for _, id := range ids {
			if e.find(id) != nil {
				held = wire.AppendCallID(held, id)
			}
		}
		c.up = append(c.up, wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe - 1, Kind: wire.KindResponse, MessageID: h.MessageID}, held))
	case h.Kind == wire.KindRequest:
		run := e.find(callOf(f))
		if run == nil {
			run = e.run(f)
		}
		kind, answer := wire.KindResponse, wire.Envelope{Stamp: f.Stamp()}
		if run.failed {
			kind, answer.Payload = wire.KindError, []byte("it failed")
		}
		c.up = append(c.up, wire.AppendCall(nil, h.Reply(kind), &answer))
	}
}

// run runs the handler, and checks that it should.
func (e *modelEndpoint) run(f wire.Frame) *modelRun {
	request, err := f.Envelope()
	e.must(err)
	number, err := strconv.Atoi(string(request.Payload))
	e.must(err)
	m := e.messages[number]
	run := &modelRun{id: callOf(f), message: m, term: e.term, failed: !e.gentle && e.random.IntN(5) < m.badness}
	for _, earlier := range e.runs {
		if earlier.message == m && !earlier.failed {
			e.Errorf("message %d runs again in the session that has taken it", number)
		}
		if earlier.id.Caller == run.id.Caller && earlier.id.Slot == run.id.Slot && earlier.id.MessageID > run.id.MessageID {
			e.Errorf("message %d comes with a MessageId before the last on its slot", number)
		}
	}
	if m.takenIn == e.term && !m.unreported {
		e.Errorf("message %d runs again, though this leader knows that it was taken", number)
	}
	if m.order != "" && m.takenIn == 0 && number < e.lastTaken[m.order] {
		e.Errorf("message %d runs after %d, which has the same key", number, e.lastTaken[m.order])
	}
	if !run.failed {
		m.takenIn, e.lastTaken[m.order] = e.term, max(number, e.lastTaken[m.order])
	}
	e.runs = append(e.runs, run)
	return run
}

// write gives the leader the endpoint's next frame.
func (e *modelEndpoint) write() {
	c := e.conn
	if c == nil || len(c.up) == 0 {
		return
	}
	f := c.up[0]
	c.up = c.up[1:]
	if f.Header().Service > 0 {
		e.find(callOf(f)).reported = true
	}
	e.must(e.scheduler.Session(e.session).Handle(e.world, c, f))
}
