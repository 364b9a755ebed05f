package delivery

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

var (
	from  = flag.Uint64("from", 0, "the seed of the first schedule")
	seeds = flag.Uint64("seeds", 60, "how many schedules to simulate")
)

// The apps of the simulation. Each has the services 1 and 2.
const tillApp, pushApp = 10, 11

// largeSize is the size of a payload that counts as large under the smallest bounds.
const largeSize = 600

// A world is the real state, scheduler and deliverer, with endpoints that are models
// (model_endpoint_test.go). A seed decides the order of all events. It is the scheduler's Batch.
type world struct {
	*testing.T
	random *rand.Rand
	now    time.Duration
	state  *fsm.State
	poster uint64 // a session

	endpoints []*modelEndpoint
	messages  []*modelMessage // by their payload, which is a number
	// lastTaken has the latest message that was taken, by endpoint, service and key.
	lastTaken map[string]int
	// gentle makes every handler succeed.
	gentle bool
	// bounds replace those of endpoints' queues.
	bounds bounds
	// limits has what was set of the mailbox's attempts and holds.
	limits mailbox.Limits

	// The fields below belong to the leader of the term.
	term      uint64
	feed      *fsm.Feed
	scheduler *scheduler.Scheduler
	writer    *Writer
	deliverer *Deliverer
	// proposed has the writer's commands that are not yet applied, and applied the outcomes
	// that the deliverer has not yet heard.
	proposed [][]byte
	applied  []mailbox.Outcome
}

// A modelMessage is what is known to have happened to one post.
type modelMessage struct {
	order       string // its endpoint, service and key, or empty without a key
	hasFallback bool
	badness     int // of five runs, so many fail
	stored      bool
	takenIn     uint64 // the term in which a handler last succeeded, or 0
	// unreported says that an endpoint took it, and lost its session before it could tell
	// the leader that had sent it. Only then may it fall back too.
	unreported bool
	// retried and purged say that an admin has asked for that.
	retried, purged bool
}

func (w *world) Now() time.Duration { return w.now }

func (w *world) Send(to scheduler.Conn, f wire.Frame) {
	if c, ok := to.(*modelConn); ok {
		c.down = append(c.down, slices.Clone(f))
	} else {
		to.(*Deliverer).Receive(f)
	}
}

func (w *world) SendAll([]scheduler.Conn, wire.Frame) { w.Fatal("nothing is broadcast") }

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) clock() time.Time { return time.UnixMilli(1e12).Add(w.now) }

func (w *world) commit(c fsm.Command) fsm.Result {
	c.Term, c.At = w.term, w.clock()
	data, err := fsm.Encode(c)
	w.must(err)
	result, err := w.state.Apply(w.state.Snapshot().Index()+1, w.term, data)
	w.must(err)
	return result
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{T: t, random: rand.New(rand.NewPCG(seed, 2)), state: fsm.New(), lastTaken: map[string]int{}}
	w.bounds = endpointBounds
	if seed%5 == 1 {
		w.bounds.totalBytes, w.bounds.smallBytes, w.bounds.hardBytes = largeSize, largeSize/2, 4*largeSize
	}
	key := make([]byte, 32)
	w.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	w.commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{{Name: "till", ID: tillApp, PublicKey: key}, {Name: "push", ID: pushApp, PublicKey: key}}}})
	for _, app := range []string{"till", "push"} {
		w.commit(fsm.Command{NameServices: &fsm.NameServices{App: app, Names: []string{"s1", "s2"}}})
	}
	w.commit(fsm.Command{Mail: mailbox.Limits{Backoff: 50, Timeout: time.Hour.Milliseconds()}.Append(nil, tillApp)})
	w.poster = w.commit(fsm.Command{Login: &fsm.Login{Session: fsm.Session{ID: 1 << 32, AppID: pushApp, Token: "poster"}, MaxSessions: 9}}).Session.ID
	for _, name := range []string{"ada", "bob"} {
		w.endpoints = append(w.endpoints, &modelEndpoint{world: w, name: name})
	}
	w.failOver()
	return w
}

// failOver replaces the leader. Any leading part of its proposals is committed.
func (w *world) failOver() {
	for range w.random.IntN(len(w.proposed) + 1) {
		w.applyOne()
	}
	if w.feed != nil {
		w.feed.Close()
	}
	w.term++
	w.commit(fsm.Command{Begin: &fsm.Begin{}})
	whole, feed := w.state.Subscribe()
	w.feed, w.proposed, w.applied, w.writer = feed, nil, nil, NewWriter()
	w.scheduler = scheduler.New(scheduler.Limits{Slots: 16, MaxPayload: 1000, InstanceBytes: 1 << 20})
	w.deliverer = New(w.state.Mail(), w.scheduler, w.writer, 1000, func() fsm.Level { return fsm.Level1 })
	w.deliverer.endpointBudget.max = w.bounds
	w.follow(whole)
	for _, e := range w.endpoints {
		e.conn = nil
	}
}

func (w *world) follow(change *fsm.Change) {
	w.scheduler.Apply(w, *change)
	w.deliverer.Follow(change)
}

// followOne hands the leader the next change of the sessions, if there is one.
func (w *world) followOne() (found bool) {
	select {
	case change := <-w.feed.Changes():
		w.follow(change)
		return true
	default:
		return false
	}
}

// applyOne applies the next post or operation of the writer, as an entry of its own.
func (w *world) applyOne() {
	if len(w.proposed) == 0 {
		g, ops := w.writer.next()
		for i, start := 0, 0; g != nil && i < len(g.ends); i++ {
			w.proposed, start = append(w.proposed, g.data[start:g.ends[i]]), g.ends[i]
		}
		for _, op := range ops {
			w.proposed = append(w.proposed, op.Append(nil))
		}
		return
	}
	out := w.commit(fsm.Command{Mail: w.proposed[0]}).Mail
	w.applied, w.proposed = append(w.applied, out), w.proposed[1:]
	for _, event := range out.Events {
		w.checkRenewal(event)
	}
}

// checkRenewal checks that a message which is due to leave its queue gets no new lease. If
// the leader failed just then, the next would pin that lease and try the message again.
func (w *world) checkRenewal(event mailbox.Event) {
	if event.Gone || event.Lease.Released || event.Refused != mailbox.NotRefused {
		return
	}
	if int(event.Lease.Failures) >= w.limits.AttemptCount() {
		w.Errorf("a message has a lease after %d failures", event.Lease.Failures)
	}
}

// report tells the deliverer what has been applied, after the changes before it, as the router does.
func (w *world) report() {
	for w.followOne() {
	}
	for _, out := range w.applied {
		w.deliverer.Committed(out)
	}
	w.applied = nil
}

func (w *world) post(e *modelEndpoint) {
	m, number := &modelMessage{badness: []int{1, 1, 1, 5}[w.random.IntN(4)]}, len(w.messages)
	w.messages = append(w.messages, m)
	p := mailbox.Post{App: tillApp, Session: w.poster, MessageID: uint32(number), Message: mailbox.Message{
		Service: int16(1 + w.random.IntN(2)), From: []byte("push"), Endpoint: []byte(e.name), Payload: []byte(strconv.Itoa(number)),
	}}
	if w.random.IntN(3) == 0 {
		p.Payload = fmt.Appendf(nil, "%0*d", largeSize, number)
	}
	if w.random.IntN(3) > 0 {
		p.Key, m.order = []byte("k"), fmt.Sprint(e.name, p.Service)
	}
	if w.random.IntN(3) > 0 && e.name != "" {
		p.Fallback, p.FallbackAfter, m.hasFallback = mailbox.Queue(pushApp, 1), uint32(100+w.random.IntN(2000)), true
	}
	// It is applied at once, ahead of the operations that wait, as a group's posts are.
	out := w.commit(fsm.Command{Mail: p.Append(nil)}).Mail
	w.applied, m.stored = append(w.applied, out), out.Posts[0] == mailbox.Stored
}

func (w *world) step(tick bool) {
	if tick {
		w.now += TickInterval
		w.scheduler.Tick(w)
	}
	w.must(w.deliverer.Step(w, w.clock(), tick))
}

// act makes one thing happen.
func (w *world) act(failovers bool) {
	e := w.endpoints[w.random.IntN(len(w.endpoints))]
	switch n := w.random.IntN(200); {
	case n < 2 && failovers:
		w.failOver()
	case n < 10:
		w.post(e)
	case n < 18:
		w.followOne()
	case n < 68:
		w.applyOne()
	case n < 88:
		w.report()
	case n < 118:
		w.step(n < 98)
	default:
		e.act()
	}
}

// settle lets a long time pass without a fault.
func (w *world) settle() {
	for range 40 {
		for range 3 {
			for w.applyOne(); len(w.proposed) > 0; {
				w.applyOne()
			}
			w.report()
			for _, e := range w.endpoints {
				e.catchUp()
			}
			w.step(true)
		}
		w.now += time.Second
	}
}

// connectAll has every endpoint online and taking calls from its next catchUp on.
func (w *world) connectAll() {
	for _, e := range w.endpoints {
		e.disconnect() // its window may be 0
		if e.session == 0 {
			e.logIn()
		}
	}
}

// stored returns the messages of a queue, by the number in their payload.
func (w *world) stored(id mailbox.QueueID) map[int]uint64 {
	found := map[int]uint64{}
	_, _, err := w.state.Mail().Scan(id, 0, func(seq uint64, m *mailbox.Message) bool {
		number, err := strconv.Atoi(string(m.Payload))
		if _, twice := found[number]; twice || err != nil {
			w.Errorf("message %s is in queue %x twice", m.Payload, id)
		}
		found[number] = seq
		return true
	})
	w.must(err)
	return found
}

// checkAllAway runs when every endpoint has been away for longer than any fallback's time.
func (w *world) checkAllAway() {
	leased := map[uint64]bool{}
	for _, e := range w.endpoints {
		for seq, lease := range w.state.Mail().EndpointLeases(tillApp, e.name) {
			leased[seq] = !lease.Released
			if leased[seq] && w.term == 1 {
				w.Errorf("a lease of %s is neither released nor inherited", e.name)
			}
		}
	}
	for number, seq := range w.stored(mailbox.Queue(tillApp, mailbox.Endpoints)) {
		if w.messages[number].hasFallback && !leased[seq] {
			w.Errorf("message %d has not fallen back", number)
		}
	}
	w.checkNothingHeld()
}

func (w *world) checkNothingHeld() {
	d := w.deliverer
	e := &d.endpoints
	if len(e.byName)+len(e.byMessage)+len(e.byAttempt)+len(e.bytesByApp)+e.timers.Len()+len(d.isolated) > 0 || d.endpointBudget != (budget{max: w.bounds}) {
		w.Errorf("the deliverer still has %+v, %v and %+v", e, d.isolated, d.endpointBudget)
	}
}

// checkEnd runs when every endpoint has been online for long, and counts the outcomes.
func (w *world) checkEnd(outcomes map[string]int) {
	pushed, parked := w.stored(mailbox.Queue(pushApp, 1)), w.stored(mailbox.Queue(tillApp, mailbox.Parked))
	if waiting := w.stored(mailbox.Queue(tillApp, mailbox.Endpoints)); len(waiting) > 0 {
		w.Errorf("these still wait: %v", waiting)
	}
	for number, m := range w.messages {
		_, fellBack := pushed[number]
		_, isParked := parked[number]
		switch {
		case !m.stored:
			w.Errorf("message %d was refused", number)
		case fellBack && m.takenIn > 0 && !m.unreported && !m.retried:
			w.Errorf("message %d was taken, and fell back too", number)
		case isParked && m.hasFallback && w.term == 1:
			w.Errorf("message %d is parked, and has a fallback", number)
		case fellBack:
			outcomes["fell back"]++
		case isParked:
			outcomes["parked"]++
		case m.takenIn > 0:
			outcomes["taken"]++
		case !m.purged:
			w.Errorf("message %d is lost", number)
		}
	}
	w.checkNothingHeld()
}

func TestEachMessageForAnEndpointEndsInOnePlaceInAnySchedule(t *testing.T) {
	outcomes := map[string]int{}
	for seed := *from; seed < *from+*seeds; seed++ {
		w := newWorld(t, seed)
		for range 1500 {
			w.act(seed%4 > 0)
		}
		if seed%3 > 0 {
			for _, e := range w.endpoints {
				e.logOut()
			}
			w.settle()
			w.checkAllAway()
		}
		w.gentle = true
		w.connectAll()
		w.settle()
		w.checkEnd(outcomes)
		if t.Failed() {
			t.Fatalf("schedule %d: it broke a promise; replay it with -from %[1]d -seeds 1", seed)
		}
	}
	if *seeds > 1 && len(outcomes) != 3 {
		t.Error("the schedules miss an outcome")
	}
	t.Log(outcomes)
}
