package dispatchers

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

func TestReportsAreBoundedAndTurnStale(t *testing.T) {
	var all Reports
	now := time.Unix(1e9, 0)
	put := func(app, name string, session int) string {
		err := all.Put(adminapi.Dispatcher{App: app, Session: uint64(session), Reported: now, Report: adminapi.Report{Name: name, Posted: 7}})
		if e, ok := errors.AsType[*wire.Error](err); ok {
			return e.Code
		}
		return ""
	}
	for range 4 {
		put("a", "one", 1)
	}
	if code := put("a", "one", 1); code != wire.CodeOverloaded {
		t.Errorf("a fifth report at once got %q", code)
	}
	now = now.Add(staleAfter + 1)
	put("a", "two", 2)
	if list := all.List(now); len(list) != 2 || !list[0].Stale || list[0].Posted != 7 || list[1].Stale {
		t.Errorf("with one silent: %+v", list)
	}
	put("a", "one", 3)
	if list := all.List(now); len(list) != 2 || list[0].Session != 3 {
		t.Errorf("after it was started again: %+v", list)
	}

	for i := range 2 * maxAppReports {
		put("a", "many", 100+i)
	}
	if n := len(all.List(now)); n != maxAppReports {
		t.Errorf("one app has %d reports", n)
	}
	for i := range maxReports {
		put(string(rune('b'+i)), "many", 1000+i)
	}
	if code := put("late", "x", 5000); code != wire.CodeLimit || len(all.List(now)) != maxReports {
		t.Errorf("one too many got %q", code)
	}
	now = now.Add(staleAfter + 1)
	if code := put("late", "x", 5000); code != "" || len(all.bySession) != maxReports {
		t.Errorf("beside stale ones it got %q", code)
	}
	if list := all.List(now.Add(forgetAfter + 1)); len(list) != 0 {
		t.Errorf("%d are left after a day", len(list))
	}
}

func TestOnlyALaterDispatcherTakesThePlaceOfOneThatHasEnded(t *testing.T) {
	var all Reports
	now := time.Unix(1e9, 0)
	put := func(report adminapi.Report, sessions ...uint64) {
		t.Helper()
		now = now.Add(time.Second)
		for _, session := range sessions {
			if err := all.Put(adminapi.Dispatcher{App: "a", Session: session, Reported: now, Report: report}); err != nil {
				t.Fatal(err)
			}
		}
	}
	expect := func(want string) {
		t.Helper()
		var got string
		for _, d := range all.List(now) {
			got += fmt.Sprintf("[%d posted=%d stale=%t stopped=%t]", d.Session, d.Posted, d.Stale, d.Stopping)
		}
		if got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	running := adminapi.Report{Started: now, Posted: 1}
	put(running, 1, 2, 3)
	now = now.Add(staleAfter)
	put(running, 3)
	expect("[1 posted=1 stale=true stopped=false][2 posted=1 stale=true stopped=false][3 posted=1 stale=false stopped=false]")
	put(running, 3, 4)
	put(adminapi.Report{Started: now, Posted: 9, Stopping: true}, 3)
	put(adminapi.Report{Stopping: true}, 4) // as the first release words it
	now = now.Add(2 * staleAfter)
	if list := all.List(now); len(list) != 3 || !list[0].Stale {
		t.Fatalf("one new dispatcher must replace one of two stale ones: %+v", list)
	}
	expect(fmt.Sprintf("[%d posted=1 stale=true stopped=false]", all.List(now)[0].Session) +
		"[3 posted=9 stale=false stopped=true][4 posted=1 stale=false stopped=true]")
	put(running, 5)
	expect("[5 posted=1 stale=false stopped=false]")
}

func TestOnlyLastingTroubleIsAWarning(t *testing.T) {
	targets := map[string]Target{"fine": {Exists: true}, "failing": {Exists: true, Parked: 2}}
	fine := adminapi.Feed{App: "fine", Posted: 1}
	for _, test := range []struct {
		report adminapi.Report
		want   string
	}{
		{adminapi.Report{Feeds: []adminapi.Feed{fine, {App: "typo", Invalid: 1}, {App: "failing"}}}, ""},
		{adminapi.Report{Feeds: []adminapi.Feed{fine, {App: "gone", Posted: 1}}}, `"gone" does not exist`},
		{adminapi.Report{Feeds: []adminapi.Feed{{App: "gone"}}}, `"gone" does not exist`},
		{adminapi.Report{Feeds: []adminapi.Feed{{App: "gone"}}, Stopping: true}, ""},
		{adminapi.Report{Feeds: []adminapi.Feed{{App: "failing", Posted: 2}}}, "2 parked messages"},
		{adminapi.Report{Feeds: []adminapi.Feed{{App: "failing", Posted: 2, Risk: adminapi.RiskGrowing}}}, "2 parked messages"},
		{adminapi.Report{SourceError: "no broker"}, "cannot read"},
		{adminapi.Report{SourceError: "not JSON Lines", Stopping: true}, "when it stopped"},
		{adminapi.Report{Paused: "banned"}, "paused"},
	} {
		d := adminapi.Dispatcher{Report: test.report}
		Assess(&d, func(app string) Target { return targets[app] })
		if (d.Warning == "") != (test.want == "") || !strings.Contains(d.Warning, test.want) {
			t.Errorf("%+v has the warning %q", test.report, d.Warning)
		}
		if alerts := Warnings([]adminapi.Dispatcher{d}); (len(alerts) > 0) != (test.want != "" && !d.Stopping) {
			t.Errorf("%+v raises the alerts %q", test.report, alerts)
		}
	}
}

func TestParkedMessagesHideNoOtherRisk(t *testing.T) {
	for reported, want := range map[string]string{
		adminapi.RiskNormal: adminapi.RiskParked, adminapi.RiskGrowing: adminapi.RiskGrowing, adminapi.RiskPaused: adminapi.RiskPaused,
	} {
		d := adminapi.Dispatcher{Report: adminapi.Report{Feeds: []adminapi.Feed{{App: "mail", Posted: 1, Risk: reported}}}}
		Assess(&d, func(string) Target { return Target{Exists: true, Parked: 1} })
		if got := d.Feeds[0].Risk; got != want {
			t.Errorf("the risk %s became %s", reported, got)
		}
	}
}
