package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// record returns that of a new instance of billing. Its labels may be empty.
func (s *fixture) record(sn uint8, labels string) *fsm.Session {
	s.sessions++
	record := &fsm.Session{ID: s.sessions, AppID: billing, Sn: sn, Services: billingOffers}
	record.Labels, _ = names.ParseLabels(labels)
	return record
}

func (s *fixture) login(record *fsm.Session, window int) *peer {
	s.apply(fsm.Change{Started: []*fsm.Session{record}})
	return s.connect(s.Session(record.ID), window)
}

func (s *fixture) labelled(sn uint8, labels string, window int) *peer {
	return s.login(s.record(sn, labels), window)
}

func asStandby(record *fsm.Session) *fsm.Session {
	record.Standby = true
	return record
}

// billingWithSplit returns billing's record with so many percent for version=2.
func billingWithSplit(percent float64) *fsm.App {
	return &fsm.App{Name: "billing", ID: billing, Services: billingServices, Split: &fsm.Split{Label: "version", Value: "2", Share: int(percent*100 + 0.5)}}
}

func (s *fixture) split(percent float64) {
	s.apply(fsm.Change{Apps: []*fsm.App{billingWithSplit(percent)}})
}

// failOver replaces the scheduler with one that inherits billing's record and the sessions.
func (s *fixture) failOver(app *fsm.App, sessions ...*fsm.Session) {
	s.Scheduler = New(largeLimits)
	s.apply(fsm.Change{Apps: []*fsm.App{app, {Name: "shop", ID: shop, MayCall: []string{"*"}}}, Started: sessions})
}

func selecting(labels string) option {
	return func(m *message) { m.Headers, _ = m.Headers.Add(wire.SelectHeader, labels) }
}

func patient(m *message) { m.Timeout = 60_000 }

// drain has the providers answer until none has a call, and returns the payloads that each had.
func drain(providers ...*peer) [][]string {
	got := make([][]string, len(providers))
	for busy := true; busy; {
		busy = false
		for i, p := range providers {
			for _, m := range p.take() {
				got[i], busy = append(got[i], string(m.Payload)), true
				p.answer(m)
			}
		}
	}
	return got
}

// shares makes n calls, so many at a time, and returns how many each provider had.
func shares(caller *peer, n, atOnce int, providers ...*peer) string {
	counts := make([]int, len(providers))
	for range n / atOnce {
		for range atOnce {
			caller.call("x")
		}
		for i, got := range drain(providers...) {
			counts[i] += len(got)
		}
	}
	caller.take()
	return fmt.Sprint(counts)
}

func (s *fixture) expectShares(got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("the providers had %s calls, want %s", got, want)
	}
}

func TestASplitIsExactAtAnyLoad(t *testing.T) {
	for _, atOnce := range []int{1, 4, 50, 1000} {
		for percent, want := range map[float64]string{0: "[1000 0]", 0.1: "[999 1]", 5: "[950 50]", 33.3: "[667 333]", 100: "[0 1000]"} {
			s := newFixture(t, largeLimits)
			stable, canary := s.labelled(1, "", 2), s.labelled(2, "version=2", 1)
			s.split(percent)
			s.expectShares(shares(s.caller(shop), 1000, atOnce, stable, canary), want)
			s.expectNoUsage()
		}
	}
}

func TestAWaitingCallKeepsItsSideUntilTheSplitChanges(t *testing.T) {
	s := newFixture(t, largeLimits)
	stable, canary, caller := s.labelled(1, "version=1", 100), s.labelled(2, "version=2", 1), s.caller(shop)
	s.split(50)
	for _, payload := range []string{"a", "b", "c", "d", "e", "f"} {
		caller.call(payload)
	}
	stable.expect("a c e")
	canary.expect("b")
	stable = stable.resume(100) // this places the waiting calls anew
	s.split(50)
	stable.expect("+a +c +e")
	s.split(0)
	stable.expect("d f")
}

func TestRaisingTheShareMovesKeysOneWay(t *testing.T) {
	s := newFixture(t, largeLimits)
	providers := []*peer{s.labelled(1, "version=2", 8), s.labelled(2, "", 8), s.labelled(3, "", 8)}
	caller, before := s.caller(shop), map[string]int{}
	for _, percent := range []float64{5, 25, 50, 100} {
		s.split(percent)
		for i := range 2000 {
			caller.call(fmt.Sprint(i), keyed(fmt.Sprint("order-", i)))
		}
		got := drain(providers...)
		if share := float64(len(got[0])) / 20; share < percent-3 || share > percent+3 {
			t.Errorf("a split of %v%% gave the canary %v%% of the keys", percent, share)
		}
		for i, keys := range got {
			for _, key := range keys {
				if was, known := before[key]; known && was != i && i != 0 {
					t.Fatalf("at %v%%, key %s moved from provider %d to %d", percent, key, was, i)
				}
				before[key] = i
			}
		}
	}
}

func TestABusyKeyChangesSidesOnceNoneOfItsCallsIsPending(t *testing.T) {
	s := newFixture(t, largeLimits)
	stable, canary, caller := s.labelled(1, "", 30), s.labelled(2, "version=2", 30), s.caller(shop)
	s.split(0)
	caller.call("a", keyed("k"))
	s.split(100)
	caller.call("b", keyed("k"))
	first := stable.expect("a")
	canary.expect("")
	stable.answer(first...)
	canary.serve("b")
	s.expectNoUsage()
}

func TestTheOtherSideTakesTheShareOfAnEmptyOne(t *testing.T) {
	s := newFixture(t, largeLimits)
	s.split(50)
	stable, caller := s.labelled(1, "", 8), s.caller(shop)
	s.expectShares(shares(caller, 10, 1, stable), "[10]")
	canary := s.labelled(2, "version=2", 8)
	s.expectShares(shares(caller, 10, 1, stable, canary), "[5 5]")

	canary.drop()
	caller.call("a", patient)
	caller.call("b", patient)
	stable.serve("a")
	s.advance(reconnectWait)
	stable.serve("b")

	canary = canary.resume(8)
	stable.leave()
	s.expectShares(shares(caller, 10, 1, canary), "[10]")
}

func TestASideIsAwaitedAfterAFailover(t *testing.T) {
	s := newFixture(t, largeLimits)
	stableRecord, canaryRecord := s.record(1, ""), s.record(2, "version=2")
	s.failOver(billingWithSplit(100), stableRecord, canaryRecord)
	stable := s.connect(s.Session(stableRecord.ID), 8)
	s.caller(shop).call("a", patient)
	s.advance(resumeWait - time.Millisecond)
	stable.expect("")
	s.advance(time.Millisecond)
	stable.serve("a")
}

func TestAStandbyServesOnlyWhileNoOtherInstanceDoes(t *testing.T) {
	s := newFixture(t, largeLimits)
	standby, caller := s.login(asStandby(s.record(2, "")), 8), s.caller(shop)
	s.expectShares(shares(caller, 10, 1, standby), "[10]")
	primary := s.provider(1, 1)
	s.expectShares(shares(caller, 100, 20, primary, standby), "[100 0]")

	caller.call("by number", toSn(2))
	standby.answer(standby.take()...)
	primary.session.SetWindow(s, primary, 0)
	s.expectShares(shares(caller, 10, 1, primary, standby), "[0 10]")

	primary.session.SetWindow(s, primary, 1)
	primary.drop()
	caller.call("a", patient)
	caller.call("b", patient, keyed("k"))
	standby.expect("")
	s.advance(reconnectWait)
	standby.answer(standby.expect("a b")...)
	s.expectNoUsage()
}

func TestAStandbyWaitsForTheOthersToResume(t *testing.T) {
	for _, resumes := range []bool{true, false} {
		s := newFixture(t, largeLimits)
		primaryRecord, standbyRecord := s.record(1, ""), asStandby(s.record(2, ""))
		s.failOver(&fsm.App{Name: "billing", ID: billing, Services: billingServices}, primaryRecord, standbyRecord)
		standby := s.connect(s.Session(standbyRecord.ID), 8)
		s.caller(shop).call("a", patient, toService(lookup))
		s.advance(10 * time.Second)
		standby.expect("")
		if resumes {
			s.connect(s.Session(primaryRecord.ID), 8).serve("a")
		} else {
			s.apply(fsm.Change{Ended: []fsm.Ending{{Session: primaryRecord}}})
			standby.serve("a")
		}
	}
}

func TestSelectOverridesTheSplitAndIsTakenOff(t *testing.T) {
	s := newFixture(t, largeLimits)
	stable, canary, caller := s.labelled(1, "version=1,zone=a", 1), s.labelled(2, "version=2,zone=a", 1), s.caller(shop)
	s.split(0)
	withHeader := func(m *message) { m.Headers, _ = m.Headers.Add("tenant", "acme") }
	caller.call("a", selecting("zone=a, version=2"), withHeader)
	caller.call("b", selecting("version=2"), keyed("k"))
	first := canary.expect("a")
	if want, _ := wire.Headers(nil).Add("tenant", "acme"); string(first[0].Headers) != string(want) {
		t.Errorf("the provider got the headers %q", first[0].Headers)
	}
	canary.answer(first...)
	canary.serve("b")
	caller.expect("a b")

	caller.call("c", selecting("version=3"))
	caller.call("d", selecting("version"))
	caller.call("e", selecting("version=2"), toSn(1))
	caller.call("f", selecting("version=3"), waiting)
	caller.expect("not_found bad_request bad_request")
	s.labelled(3, "version=3", 1).serve("f")
	stable.expect("")
	s.expectNoUsage()
}

func TestAWaitingCallFailsWhenTheLastInstanceThatItSelectsLeaves(t *testing.T) {
	s := newFixture(t, largeLimits)
	other, selected, caller := s.provider(1, 1), s.labelled(2, "version=2", 0), s.caller(shop)
	caller.call("a", selecting("version=2"))
	selected.leave()
	caller.expect("not_found")
	other.expect("")
	s.expectNoUsage()
}

func TestMessagesFollowTheRules(t *testing.T) {
	s := newFixture(t, largeLimits)
	stable, canary := s.labelled(1, "", 1), s.labelled(2, "version=2", 1)
	s.split(50)
	answers := &peer{fixture: s}
	consumer := s.NewMailboxConsumer(1<<20, billing, charge, answers)
	deliver := func(payload string, options ...option) {
		m := answers.request(payload, options...)
		m.Flags, m.Caller = wire.FlagDurable|wire.FlagWait, 1<<20
		consumer.Deliver(s, m.frame(), false)
	}
	deliver("a")
	deliver("b")
	deliver("c", selecting("version=2"))
	deliver("d", selecting("version=3"))
	answers.expect("not_found?") // which counts as an attempt
	stable.serve("a")
	canary.serve("b c")
	s.expectNoUsage()
}

func TestACallerPrefersItsZoneWhileThatHasRoom(t *testing.T) {
	s := newFixture(t, largeLimits)
	near, far := s.labelled(1, "zone=a", 4), s.labelled(2, "zone=b", 4)
	callerIn := func(zone string) *peer {
		s.sessions++
		return s.login(&fsm.Session{ID: s.sessions, AppID: shop, Labels: map[string]string{"zone": zone}}, 0)
	}
	s.expectShares(shares(callerIn("a"), 40, 4, near, far), "[40 0]")
	s.expectShares(shares(callerIn("a"), 60, 6, near, far), "[40 20]")
	s.expectShares(shares(callerIn("c"), 40, 4, near, far), "[20 20]")
}

func TestASlowStartGrowsTheShareTheWindowAndTheKeys(t *testing.T) {
	s := newFixture(t, largeLimits)
	record := s.record(2, "")
	record.SlowStart = 90 * time.Second
	old, fresh, caller := s.provider(1, 100), s.login(record, 100), s.caller(shop)
	keys := 0
	for _, step := range []struct {
		after  time.Duration
		shares string
		window int
	}{{0, "[190 10]", 10}, {40 * time.Second, "[150 50]", 50}, {50 * time.Second, "[100 100]", 100}} {
		s.advance(step.after)
		s.expectShares(shares(caller, 200, 1, old, fresh), step.shares)
		if got := s.InstanceStats(billing)[1]; got.Window != step.window || got.Starting != (step.window < 100) {
			t.Errorf("after %v it has %+v", s.now, got)
		}
		for i := range 400 {
			caller.call("x", keyed(fmt.Sprint(i)))
		}
		before := keys
		if keys = len(drain(old, fresh)[1]); keys <= before || keys > 5*step.window/2+10 {
			t.Errorf("after %v it has %d of 400 keys, and had %d", s.now, keys, before)
		}
	}

	s.failOver(&fsm.App{Name: "billing", ID: billing, Services: billingServices}, record)
	s.Session(record.ID).SetAge(s, 40*time.Second)
	s.connect(s.Session(record.ID), 100)
	if got := s.InstanceStats(billing)[0].Window; got != 50 {
		t.Errorf("after a failover its window is %d", got)
	}
}
