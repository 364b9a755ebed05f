package calllog

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
)

type record = adminapi.CallRecord

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func filter(t *testing.T, q adminapi.CallFilter) Filter {
	t.Helper()
	f, err := NewFilter(q)
	must(t, err)
	return f
}

func ids(page adminapi.CallPage) string {
	var all []string
	for _, r := range page.Calls {
		all = append(all, r.ID)
	}
	return strings.Join(all, " ")
}

func TestAFloodPushesOutOnlyItsOwnKind(t *testing.T) {
	l := New("n1", 0)
	flooded, other := Route{2, 3}, Route{2, 4}
	l.Add(&record{ID: "other app", FailedBy: ByRouter, Outcome: "deadline"}, other, false)
	l.Add(&record{ID: "other caller", FailedBy: ByRouter, Outcome: "deadline"}, Route{5, 3}, false)
	l.Add(&record{ID: "panic", FailedBy: ByProvider, Outcome: "panic"}, flooded, false)
	l.Add(&record{ID: "slow", HandlerMicros: DefaultSlow.Microseconds()}, flooded, false)
	l.Add(&record{ID: "resent", Resent: true}, flooded, false)
	l.Add(&record{ID: "quiet"}, other, true)
	l.Add(&record{ID: "not sampled"}, other, false)
	for i := range maxNotable + 1 {
		l.Add(&record{App: "flood", FailedBy: ByRouter, Outcome: "deadline"}, flooded, false)
		l.Add(&record{App: "flood", FailedBy: ByProvider, Outcome: fmt.Sprint("own_", i)}, flooded, false)
		l.Add(&record{App: "flood"}, flooded, true)
	}
	all := l.List(Filter{}, 2*Capacity)
	if got := strings.TrimSpace(ids(all)); len(all.Calls) != Capacity || got != "other app other caller panic slow resent quiet" {
		t.Errorf("it keeps %d calls, with %q", len(all.Calls), got)
	}
	if last := l.List(Filter{}, 2); last.Omitted != Capacity-2 || last.Calls[0].Outcome != fmt.Sprint("own_", maxNotable) {
		t.Errorf("the newest are %+v", last)
	}
}

func TestGroupsOfOneRecordGoOldestFirst(t *testing.T) {
	b := buffer{limit: 3}
	for i := range uint16(10) {
		b.add(groupKey{route: Route{From: i}}, entry{sequence: uint64(i)})
	}
	kept := matching(b.appendTo(nil), Filter{}, 0)
	if len(kept) != 3 || kept[0].sequence != 7 || len(b.groups) != 3 {
		t.Errorf("it keeps %d records in %d groups, from number %d", len(kept), len(b.groups), kept[0].sequence)
	}
}

func TestEachFilterNarrowsTheList(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	l := New("n1", time.Second)
	for _, r := range []record{
		{ID: "1-1", Caller: "shop", App: "billing", Service: "charge", Instance: 2, Outcome: OK, TraceID: trace, QueueMicros: 300},
		{ID: "1-2", Caller: "ann@shop", App: "billing", Service: "refund", Outcome: "no_funds", FailedBy: ByProvider},
		{ID: "1-3", Caller: "billing", App: "till", Endpoint: "t1", Outcome: "deadline", FailedBy: ByRouter, QueueMicros: 5e5, HandlerMicros: 5e5},
		{ID: "1-4", Kind: "delivery", App: "till", Outcome: OK, QueueMicros: 9e9},
	} {
		l.Add(&r, Route{}, true)
	}
	for q, want := range map[adminapi.CallFilter]string{
		{App: "billing"}: "1-1 1-2", {App: "t1@till"}: "1-3", {Caller: "shop"}: "1-1 1-2", {Caller: "ann@shop"}: "1-2",
		{Service: "refund"}: "1-2", {Instance: 2}: "1-1", {Failed: true}: "1-2 1-3", {Failed: true, App: "till"}: "1-3",
		{Outcome: "provider"}: "1-2", {Outcome: OK}: "1-1 1-4", {Slow: true}: "1-3", {MinMicros: 300}: "1-1 1-3", {ID: "1-4"}: "1-4",
		{Trace: trace}: "1-1", {Trace: "00-" + trace + "-00f067aa0ba902b7-01"}: "1-1", {App: "absent"}: "",
	} {
		if got := ids(l.List(filter(t, q), 10)); got != want {
			t.Errorf("%+v selects %q, want %q", q, got, want)
		}
	}
	for _, q := range []adminapi.CallFilter{{ID: "17"}, {Trace: "abc"}, {Instance: 256}, {MinMicros: -1}, {Caller: strings.Repeat("x", 1000)}} {
		if _, err := NewFilter(q); err == nil {
			t.Errorf("%+v is accepted", q)
		}
	}
}

func TestAFollowerMissesNothingAndIsToldWhenItFallsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New("n1", 0)
		follow := func(term uint64, cursor, want string) string {
			t.Helper()
			page, next, err := l.Follow(term, Filter{}, cursor, 1)
			if err != nil || ids(page) != want {
				t.Fatalf("got %q, %v; want %q", ids(page), err, want)
			}
			return next
		}
		l.Add(&record{ID: "a"}, Route{}, true)
		l.Add(&record{ID: "b"}, Route{}, true)
		first := follow(1, "", "b")
		if !l.Wants(0) {
			t.Fatal("the log does not ask for every call")
		}
		l.Add(&record{ID: "c"}, Route{}, false)
		follow(1, first, "c")
		cursor := follow(1, first, "c") // the first answer was lost
		cursor = follow(1, cursor, "")

		time.Sleep(followerTimeout + 1)
		l.ForgetIdleFollowers()
		if l.Wants(0) {
			t.Fatal("the log still asks for every call")
		}
		l.Add(&record{ID: "d"}, Route{}, true)
		follow(1, cursor, "d")

		l.BeginTerm()
		l.Add(&record{ID: "e"}, Route{}, true)
		l.Add(&record{ID: "f"}, Route{}, true)
		cursor = follow(3, "2.7.900", "e f") // it comes from another leader
		for range maxBehind + 5 {
			l.Add(&record{}, Route{}, false)
		}
		if page, _, _ := l.Follow(3, Filter{}, cursor, 0); page.Omitted != 5 || len(page.Calls) != followPage {
			t.Errorf("it got %d calls, and was told of %d others", len(page.Calls), page.Omitted)
		}
	})
}

func TestFollowersAreBounded(t *testing.T) {
	l, failed := New("n1", 0), filter(t, adminapi.CallFilter{Failed: true})
	for range maxFollowers {
		_, _, err := l.Follow(1, failed, "", 0)
		must(t, err)
	}
	if l.Wants(0) {
		t.Error("followers of failures make the log ask for every call")
	}
	for cursor, want := range map[string]string{"": "limit", "nonsense": "bad_request"} {
		if _, _, err := l.Follow(1, failed, cursor, 0); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("the cursor %q got %v", cursor, err)
		}
	}
}
