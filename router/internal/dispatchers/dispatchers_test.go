package dispatchers

import (
	"errors"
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
