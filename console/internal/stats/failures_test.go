package stats

import (
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
)

func TestFailuresShowAmongManyCallsAndRoutineErrorsDoNot(t *testing.T) {
	l := newFakeLeader()
	routine := admin.Stats{Outcomes: admin.Outcomes{Calls: 90, Declined: 30, Errors: map[string]uint64{"provider": 30, "canceled": 30, "offline": 30}}}
	failing := admin.Stats{Outcomes: admin.Outcomes{Calls: 1e6, Errors: map[string]uint64{"provider": 15, "no_service": 5}}}
	notice := admin.Statistic{Time: l.now.Add(time.Second), Term: l.term, Apps: []admin.AppStats{{Name: "a", Stats: routine}, {Name: "b", Stats: failing}}}
	notice.Total.Add(routine)
	notice.Total.Add(failing)
	l.Observe(notice.Time, &notice)
	if rate, app := l.Failures(notice.Time); rate != 20 || app != "b" {
		t.Errorf("%v calls a second fail, most of them to %q", rate, app)
	}
}
