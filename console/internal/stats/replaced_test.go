package stats

import (
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
)

func TestAnAppThatIsAddedAgainLosesItsHistory(t *testing.T) {
	for source, tell := range map[string]func(*fakeLeader){
		"the registry": func(l *fakeLeader) { l.NoteAdded("billing", l.now) },
		"a notice": func(l *fakeLeader) {
			l.Observe(l.now, &admin.Statistic{Time: l.now, Term: l.term, Apps: []admin.AppStats{{Name: "billing", Added: l.now}}})
		},
	} {
		l := newFakeLeader()
		l.run(20, map[string]int{"billing": 10, "stock": 10})
		l.NoteAdded("billing", time.Time{})
		expect(t, "the same app", l.distinctRates("billing", "5m"), "[missing 10]")
		tell(l)
		expect(t, "after "+source, l.distinctRates("billing", "5m"), "[missing 0]")
		expect(t, "its current rate", l.RatesOf(l.now, "billing").Calls, "0")
		expect(t, "the total", l.distinctRates("", "5m"), "[missing 20]")
		expect(t, "edges and timelines", []int{len(l.Edges(l.now, func(_, _ string) bool { return true })), l.timelines}, "[1 1]")
	}
}

func TestARemovedAppLeavesNoLinksForTheNextOfItsName(t *testing.T) {
	l := newFakeLeader()
	l.run(20, map[string]int{"billing": 10, "shop": 0})
	l.Prune([]admin.AppStatus{{App: admin.App{Name: "billing"}}}, l.now.Add(time.Second))
	expect(t, "edges", len(l.Edges(l.now, func(_, _ string) bool { return true })), "0")
	expect(t, "the app that it called", l.distinctRates("billing", "5m"), "[missing 10]")
}

func TestNoRangeHasCurrentRatesOnceNoticesStop(t *testing.T) {
	l := newFakeLeader()
	l.run(60, map[string]int{"billing": 10})
	for _, tr := range timeRanges {
		for _, app := range []string{"", "billing"} {
			expect(t, tr.name, l.History(l.now, app, tr.name).Current.Calls, "10")
			expect(t, tr.name+" later", l.History(l.now.Add(staleAfter), app, tr.name).Current, "<nil>")
		}
	}
}
