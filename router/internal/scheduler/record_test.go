package scheduler

import (
	"maps"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/calllog"
)

func (s *fixture) records() []adminapi.CallRecord {
	return s.log.List(calllog.Filter{}, calllog.Capacity).Calls
}

func (p *peer) expire(m message) {
	m.Payload = []byte(wire.CodeDeadline)
	p.cancel(m)
}

func (p *peer) fail(m message, code string) {
	m.Header, m.Payload = m.Reply(wire.KindError), wire.Errorf(code, "a secret").JSON()
	p.send(m.frame())
}

func TestATimeoutCountsAsOneHoweverItIsNoticed(t *testing.T) {
	s := newFixture(t, largeLimits)
	provider, caller := s.provider(1, 2), s.caller(shop)
	running, _ := caller.call("a"), caller.call("b")
	asked, unexplained, cancelled, _ := caller.call("c"), caller.call("d"), caller.call("e"), caller.call("f")
	given := provider.expect("a b")

	s.now = 500 * time.Millisecond
	caller.cancel(cancelled)
	caller.expire(asked)
	caller.expire(running)
	caller.expect("deadline deadline?")
	s.now = 990 * time.Millisecond
	caller.cancel(unexplained)
	s.now = time.Second
	provider.fail(given[1], wire.CodeHandler)
	s.advance(0)

	stats, observed := s.Stats(billing), uint64(0)
	for _, n := range stats.Latency {
		observed += n
	}
	if !maps.Equal(stats.Errors, map[string]uint64{"canceled": 1, "deadline": 5}) || observed != 5 || len(s.records()) != 6 {
		t.Errorf("the errors are %v, with %d latencies and %d records", stats.Errors, observed, len(s.records()))
	}
}

func TestARecordSplitsTheTimeAndLeavesOutTheProvidersMessage(t *testing.T) {
	s := newFixture(t, largeLimits)
	provider, caller := s.provider(7, 1), s.caller(shop)
	caller.call("a")
	second := caller.call("four")
	s.now = 30 * time.Millisecond
	provider.fail(provider.expect("a")[0], "no_funds")
	s.now = 130 * time.Millisecond
	provider.answer(provider.expect("four")...)

	records := s.records()
	if r := records[0]; r.Outcome != "no_funds" || r.FailedBy != "provider" || r.Reason != "" || s.Stats(billing).Declined != 1 {
		t.Errorf("the first call is %+v", r)
	}
	want := adminapi.CallRecord{
		ID: caller.idOf(second).String(), Time: records[1].Time, Kind: "call", Caller: "shop", App: "billing", Service: "charge",
		Instance: 7, Session: provider.session.id, Outcome: "ok", RequestBytes: 4, AnswerBytes: 4, QueueMicros: 30_000, HandlerMicros: 100_000, Slow: true,
	}
	if records[1] != want {
		t.Errorf("got  %+v\nwant %+v", records[1], want)
	}
}

func TestBeyondTheSampleOnlyNotableCallsAreRecorded(t *testing.T) {
	s := newFixture(t, largeLimits)
	provider, caller := s.provider(1, 1), s.caller(shop)
	succeed := func(n int) {
		for range n {
			caller.call("x")
			provider.answer(provider.take()...)
		}
	}
	succeed(sampleBurst + 50)
	caller.call("fails")
	provider.fail(provider.take()[0], wire.CodePanic)
	caller.resend(caller.request("resent"))
	provider.answerProbe()
	provider.answer(provider.take()...)
	s.now += sampleInterval
	succeed(5)
	records := s.records()
	if len(records) != sampleBurst+3 || records[sampleBurst].Outcome != wire.CodePanic || !records[sampleBurst+1].Resent {
		t.Errorf("there are %d records, and the last are %+v", len(records), records[sampleBurst:])
	}
}

func TestAClientCannotInventACodeForACallThatItDidNotSend(t *testing.T) {
	s := newFixture(t, largeLimits)
	session := s.caller(reports).session
	session.CountUnsent(wire.UnsentCall{App: "billing", Service: "refund", Code: "invented"})
	session.CountUnsent(wire.UnsentCall{App: "billing", Service: "refund", Code: wire.CodeNotAuthorized, Kind: "invented"})
	status, records := s.Inspect(billing), s.records()
	if status.Calls != 1 || status.Services[2].Errors[wire.CodeNotAuthorized] != 1 || status.Callers[0].Errors != 1 || len(records) != 1 || records[0].Kind != "call" {
		t.Errorf("billing has %+v, and the log %+v", status, records)
	}
}

func TestAClientCannotReportTimeoutsOfAServiceThatItMayNotCall(t *testing.T) {
	s := newFixture(t, largeLimits)
	s.caller(reports).session.CountUnsent(wire.UnsentCall{App: "billing", Service: "refund", Code: wire.CodeDeadline, WaitedMS: 3_600_000})
	stats := s.Stats(billing)
	if _, observed := stats.Latency.Quantile(0.5); observed || !maps.Equal(stats.Errors, map[string]uint64{"not_authorized": 1}) {
		t.Errorf("billing has %+v", stats.Outcomes)
	}
}
