package calls

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A request describes an incoming call, whose timeout is 30 s.
type request struct {
	app, slot uint16
	id        uint32
	key       string
	retry     bool
}

func (a request) frame(kind wire.Kind) wire.Frame {
	h := wire.Header{FromID: a.app, Kind: kind, Service: 1, MessageID: a.id}
	if a.retry {
		h.Flags = wire.FlagRetry
	}
	return wire.AppendCall(nil, h, &wire.Envelope{
		Stamp: wire.Stamp{Caller: uint64(a.app), Slot: a.slot, Timeout: 30_000}, Key: []byte(a.key),
	})
}

// nth is a request on a slot of its own.
func nth(id uint32, key string) request { return request{slot: uint16(id), id: id, key: key} }

func (s *fixture) request(requests ...request) {
	for _, a := range requests {
		s.receive(a.frame(wire.KindRequest))
	}
}

func (s *fixture) retry(requests ...request) {
	for _, a := range requests {
		a.retry = true
		s.request(a)
	}
}

func (s *fixture) cancel(a request) { s.receive(a.frame(wire.KindCancel)) }

func (s *fixture) probe(requests ...request) {
	var body []byte
	for _, a := range requests {
		body = wire.AppendCallID(body, wire.CallID{Caller: uint64(a.app), Slot: a.slot, MessageID: a.id})
	}
	s.receive(wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest}, body))
}

// start checks that exactly these tasks can start now.
func (s *fixture) start(want ...uint32) (tasks []*Task) {
	s.t.Helper()
	var got []uint32
	for t := s.Provider.Next(s.now); t != nil; t = s.Provider.Next(s.now) {
		tasks, got = append(tasks, t), append(got, t.ID.MessageID)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("it started %v, want %v", got, want)
	}
	return tasks
}

func (s *fixture) finish(t *Task, answer string) { s.Provider.Finish(s.now, t, []byte(answer), nil) }

func (s *fixture) run(id uint32, answer string) {
	s.t.Helper()
	s.finish(s.start(id)[0], answer)
}

func TestARetryIsAnsweredFromTheCacheOrWhenTheHandlerEnds(t *testing.T) {
	s := newFixture(t, Config{})
	done, away, running, unknown := nth(1, ""), nth(2, ""), nth(3, ""), nth(4, "")
	s.request(done, away, running)
	tasks := s.start(1, 2, 3)
	s.finish(tasks[0], "one")
	s.Detach() // before that answer was written
	s.finish(tasks[1], "two")
	s.connect()
	s.wantOutput()

	s.probe(done, away, running, unknown, request{slot: 1, id: 9})
	s.wantOutput("holds #1 #2 #3")
	s.retry(done, away, running, unknown)
	s.wantOutput("#1 one", "#2 two")
	s.run(4, "four")
	s.finish(tasks[2], "three")
	s.wantOutput("#4 four", "#3 three")
}

func TestCallsWithOneKeyRunOneAtATimeInOrderWithinTheWindow(t *testing.T) {
	s := newFixture(t, Config{Window: 2})
	s.request(nth(1, "k"), nth(2, "k"), nth(3, "k"), nth(4, "j"), nth(5, ""), nth(6, "k"))
	tasks := s.start(1, 4)
	s.finish(tasks[1], "")
	s.run(5, "")
	s.cancel(nth(1, "k")) // it keeps its key until it returns
	s.cancel(nth(3, "k"))
	s.start()
	s.finish(tasks[0], "")
	s.Provider.SetWindow(0) // what was accepted still runs
	s.run(2, "")
	s.run(6, "")
	s.wantOutput("#4", "#5", "#3 canceled", "#1", "#2", "#6")
	if !slices.Equal(s.interrupted, []uint32{1}) || !s.Provider.Idle() || len(s.Provider.keyQueues) > 0 {
		t.Errorf("it interrupted %v, and has the keys %v", s.interrupted, s.Provider.keyQueues)
	}
}

func TestACancelledOrExpiredCallNeverStartsButIsAnsweredAndRemembered(t *testing.T) {
	s := newFixture(t, Config{Window: 1})
	s.request(nth(1, ""), nth(2, ""), nth(3, ""))
	stuck := s.start(1)[0]
	s.cancel(nth(2, ""))
	s.advance(31 * time.Second)
	s.wantOutput("#2 canceled", "#3 deadline")

	s.request(nth(4, ""))
	s.now += 30 * time.Second // without Expire
	s.finish(stuck, "late")
	s.start()
	s.wantOutput("#1 late", "#4 deadline")

	s.connect()
	s.retry(nth(2, ""), nth(3, ""))
	s.start()
	s.wantOutput("#2 canceled (maybe ran)", "#3 deadline (maybe ran)")
}

func TestANewCallOnASlotCancelsTheOldOneWhichStaysHeld(t *testing.T) {
	s := newFixture(t, Config{})
	first, second, third := request{id: 1}, request{id: 2}, request{id: 3}
	s.request(first)
	old := s.start(1)[0]
	s.request(second, third)
	s.probe(first, second, third)
	s.wantOutput("holds #1 #3", "#2 canceled")
	s.run(3, "three")
	s.finish(old, "one")
	s.wantOutput("#3 three", "#1 one")

	s.retry(first, third)
	s.start()
	s.wantOutput("#1 canceled (maybe ran)", "#3 three")
	if !slices.Equal(s.interrupted, []uint32{1}) || len(s.Provider.displaced) > 0 {
		t.Errorf("it interrupted %v, and still holds %v", s.interrupted, s.Provider.displaced)
	}
}

func TestAnAnswerIsDroppedAtItsDeadlineAndItsCallAMinuteLater(t *testing.T) {
	s := newFixture(t, Config{})
	s.request(request{id: 1})
	s.run(1, "old")
	s.advance(20 * time.Second)
	a, stuck := request{id: 2}, nth(3, "")
	s.request(a, stuck)
	s.finish(s.start(2, 3)[0], "new")
	s.advance(29 * time.Second) // past the deadline of the slot's first call
	s.retry(a)
	s.wantOutput("#1 old", "#2 new", "#2 new")

	s.advance(ForgetAfter)
	s.retry(a)
	s.wantOutput("#2 reply_lost (maybe ran)")
	s.advance(3 * time.Second)
	s.probe(a, stuck)
	s.wantOutput("holds #3")
	if records, bytes := s.Provider.CacheSize(); records != 1 || bytes != 0 {
		t.Errorf("it remembers %d calls and %d bytes", records, bytes)
	}
}

func TestOverTheCapOldAnswersGoFirstExceptAfterAResume(t *testing.T) {
	s := newFixture(t, Config{MaxAnswerBytes: 8})
	serve := func(id uint32) {
		s.request(nth(id, ""))
		s.run(id, "four")
		s.Output(s.now, nil, 1<<20)
	}
	serve(1)
	serve(2)
	serve(3)
	s.connect()
	serve(4)
	s.retry(nth(1, ""), nth(2, ""), nth(3, ""), nth(4, ""))
	s.wantOutput("#1 reply_lost (maybe ran)", "#2 four", "#3 four", "#4 reply_lost (maybe ran)")

	s.advance(RecoveryPeriod)
	serve(5)
	s.retry(nth(2, ""), nth(5, ""))
	s.wantOutput("#2 reply_lost (maybe ran)", "#5 four")
}

func TestAnAppAtItsCapIsRefusedAndNothingIsForgottenEarly(t *testing.T) {
	s := newFixture(t, Config{MaxRecords: 1})
	s.request(nth(1, ""), nth(2, ""), request{app: 9, id: 3})
	s.retry(nth(4, ""))
	s.wantOutput("#2 overloaded", "#4 overloaded (maybe ran)")
	for _, task := range s.start(1, 3) {
		s.finish(task, "")
	}
	s.request(request{slot: 1, id: 5}) // a slot on record costs nothing more
	s.run(5, "")
	s.advance(2 * ForgetAfter)
	s.request(nth(6, ""))
	s.run(6, "")
}

func TestARefusedKeyedCallDoesNotRunLaterBehindItsSuccessor(t *testing.T) {
	s := newFixture(t, Config{MaxRecords: 2})
	s.request(nth(1, ""))
	s.run(1, "")
	s.advance(80 * time.Second)
	s.request(nth(2, ""))
	s.run(2, "")
	refused, successor := nth(3, "k"), request{slot: 2, id: 4, key: "k"}
	s.request(refused, successor)
	s.run(4, "four")

	s.advance(15 * time.Second) // #1 is forgotten, so there is room
	s.connect()                 // and the refusal was lost
	s.probe(refused, nth(9, "k"))
	s.wantOutput("holds #3") // or the router would take it to another instance
	s.retry(refused, successor)
	s.start()
	s.wantOutput("#3 overloaded (maybe ran)", "#4 four")
	s.request(nth(5, "k"))
	s.run(5, "")
}

func TestNothingOfAnEndedSessionReachesTheNext(t *testing.T) {
	s := newFixture(t, Config{Window: 2})
	s.request(nth(1, ""))
	s.run(1, "old")
	s.request(nth(2, "k"), nth(3, "k"), nth(4, ""), nth(5, "j"), nth(6, "j"))
	old := s.start(2, 4)
	s.newSession()
	s.finish(old[1], "old")
	s.start()
	s.probe(nth(1, ""), nth(2, ""), nth(3, ""), nth(4, ""), nth(5, ""))
	s.wantOutput("holds")

	s.retry(nth(2, "k")) // as for an idempotent service
	s.start()            // the old handler still has the key
	s.finish(old[0], "old")
	s.wantOutput()
	s.run(2, "new")
	s.wantOutput("#2 new")
	if !slices.Equal(s.interrupted, []uint32{2, 4}) || !s.Provider.Idle() {
		t.Errorf("it interrupted %v, and has %d tasks", s.interrupted, s.Provider.Len())
	}
}

func TestAnAnswerOverTheLimitBecomesAnError(t *testing.T) {
	s := newFixture(t, Config{})
	s.request(nth(1, ""))
	s.run(1, strings.Repeat("x", 51))
	s.wantOutput("#1 too_large (maybe ran)")
}

func TestTheDefaultCapsHoldManyShortLivedCallers(t *testing.T) {
	const perSecond, seconds = 500, 200
	s, most := newFixture(t, Config{}), 0
	for i := range uint64(perSecond * seconds) {
		s.advance(time.Second / perSecond)
		s.receive(wire.AppendCall(nil, wire.Header{FromID: 2, Kind: wire.KindRequest, Service: 1, MessageID: 1},
			&wire.Envelope{Stamp: wire.Stamp{Caller: i, Timeout: 30_000}}))
		s.run(1, "answer")
		s.Output(s.now, nil, 1<<20)
		records, _ := s.Provider.CacheSize()
		most = max(most, records)
	}
	s.advance(2 * ForgetAfter)
	if records, bytes := s.Provider.CacheSize(); most > 93*perSecond || records+bytes > 0 || s.NextDeadline() != Never {
		t.Errorf("it remembered up to %d calls, and still has %d with %d bytes", most, records, bytes)
	}
}

func TestACallAllocatesOnlyItsTaskAndTheTwoPayloads(t *testing.T) {
	s := newFixture(t, Config{})
	call, payload, buf := new(Call), []byte("payload"), make([]byte, 0, 256)
	allocs := testing.AllocsPerRun(1000, func() {
		// The session calls itself.
		*call = Call{Service: 1, Payload: payload, Deadline: time.Minute}
		s.Caller.Start(call)
		_ = s.Receive(0, s.Output(0, buf, 1))
		task := s.Provider.Next(0)
		s.Provider.Finish(0, task, task.Payload, nil)
		_ = s.Receive(0, s.Output(0, buf, 1))
		finished := s.Caller.Finished()
		if finished != call || string(call.Answer) != "payload" {
			t.Fatalf("the call ended as %+v", call)
		}
	})
	if allocs > 3 {
		t.Errorf("%v allocations", allocs)
	}
}

// FuzzProvider plays any mix of requests, cancels, failovers and time, and
// checks that no call starts twice while it is held and nothing is left behind.
func FuzzProvider(f *testing.F) {
	f.Add([]byte{0, 1, 0, 6, 2, 0, 4, 0, 0, 1, 3, 0, 1, 6, 5, 9, 0, 13, 6, 0, 2, 0, 0, 1})
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newFixture(t, Config{Window: 2, MaxRecords: 3, MaxAnswerBytes: 4})
		var running []*Task
		started := map[wire.CallID]time.Duration{}
		next := func() {
			task := s.Provider.Next(s.now)
			if task == nil {
				return
			}
			sameKey := func(other *Task) bool { return len(task.Key) > 0 && string(other.Key) == string(task.Key) }
			if s.now < started[task.ID] || s.now >= task.Deadline || len(running) == 2 || slices.ContainsFunc(running, sameKey) {
				t.Fatalf("it started %+v beside %d others", task, len(running))
			}
			started[task.ID], running = task.Deadline, append(running, task)
		}
		finish := func() {
			if len(running) > 0 {
				s.finish(running[0], "abc")
				running = running[1:]
			}
		}
		for ; len(script) >= 2; script = script[2:] {
			n := script[1]
			a := request{slot: uint16(n % 4), id: uint32(n % 16), key: []string{"", "k", "j"}[n%16%3], retry: n > 127}
			switch script[0] % 7 {
			case 0:
				s.request(a)
			case 1:
				s.cancel(a)
			case 2:
				next()
			case 3:
				finish()
			case 4:
				s.connect()
			case 5:
				s.advance(time.Duration(n%40) * time.Second)
			case 6:
				s.newSession()
				clear(started)
			}
		}
		for len(running) > 0 || s.Provider.Runnable() {
			finish()
			next()
		}
		s.advance(time.Hour)
		p := &s.Provider
		if records, bytes := p.CacheSize(); records+bytes+p.Len()+len(p.keyQueues)+len(p.displaced) > 0 {
			t.Fatalf("something is left: %+v", p)
		}
	})
}
