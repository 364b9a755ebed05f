package stats

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
)

// A fakeLeader sends notices to a Recorder, on a clock of its own.
type fakeLeader struct {
	*Recorder
	now  time.Time
	term uint64
	all  admin.Stats
	apps map[string]*admin.AppStats
}

func newFakeLeader() *fakeLeader {
	l := &fakeLeader{Recorder: NewRecorder(), now: time.Unix(1_800_000_000, 0)}
	l.elect()
	l.tick(nil)
	return l
}

// elect starts a new term, whose counters are zero.
func (l *fakeLeader) elect() {
	l.term, l.all, l.apps = l.term+1, admin.Stats{}, map[string]*admin.AppStats{}
}

// tick passes one second, in which shop makes the given number of calls to each
// app, and sends its notice. Every tenth call fails.
func (l *fakeLeader) tick(calls map[string]int) {
	l.now = l.now.Add(time.Second)
	notice := admin.Statistic{Time: l.now, Leader: fmt.Sprint("n", l.term), Term: l.term}
	for name, n := range calls {
		var o admin.Outcomes
		o.Calls = uint64(n)
		o.AddErrors("deadline", uint64(n/10))
		for range n {
			o.Observe(5 * time.Millisecond)
		}
		if l.apps[name] == nil {
			l.apps[name] = &admin.AppStats{Name: name}
		}
		a := l.apps[name]
		a.Outcomes.Add(o)
		l.all.Outcomes.Add(o)
		sent := admin.AppStats{Name: name, Callers: []admin.CallerStats{{App: "shop", Calls: a.Calls, Errors: a.Errors["deadline"]}}}
		sent.Add(a.Stats)
		notice.Apps = append(notice.Apps, sent)
	}
	notice.Total.Add(l.all)
	// Each app comes in a frame of its own, as when they do not fit one.
	for first, apps := true, notice.Apps; first || len(apps) > 0; first = false {
		part := notice
		part.Apps, apps = apps[:min(1, len(apps))], apps[min(1, len(apps)):]
		l.Observe(l.now, &part)
	}
}

func (l *fakeLeader) run(seconds int, calls map[string]int) {
	for range seconds {
		l.tick(calls)
	}
}

// distinctRates returns a history's calls per second, with each run of equal points
// given once.
func (l *fakeLeader) distinctRates(app, rangeName string) (runs []string) {
	last := ""
	for _, point := range l.History(l.now, app, rangeName).Points {
		text := "missing"
		if point != nil {
			text = fmt.Sprint(point.Calls)
		}
		if text != last {
			runs, last = append(runs, text), text
		}
	}
	return runs
}

func expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

func TestCountersBecomeRates(t *testing.T) {
	l := newFakeLeader()
	l.run(30, map[string]int{"billing": 100, "stock": 20})
	got := l.Traffic(l.now)
	expect(t, "calls, errors and codes", []any{got.Calls, got.Errors, got.ByCode}, "[120 12 [{deadline 12}]]")
	expect(t, "the busiest", []any{got.Busiest[0].Name, got.Busiest[0].Calls, got.Busiest[1].Calls}, "[billing 100 20]")
	if *got.P50 < 4 || *got.P99 > 6.2 {
		t.Errorf("calls of 5 ms have p50 %v and p99 %v", *got.P50, *got.P99)
	}
	first := l.Edges(l.now, func(_, _ string) bool { return true })[0]
	expect(t, "the first edge", []any{first.From, first.To, first.Calls, first.Recent.Calls, first.Recent.Errors}, "[shop billing 3000 100 10]")

	l.run(10, nil)
	got = l.Traffic(l.now)
	if got.Calls != 0 || got.P50 != nil || len(got.Busiest) != 0 {
		t.Errorf("an idle cluster has %+v", got)
	}
	got = l.Traffic(l.now.Add(staleAfter))
	if got != nil {
		t.Errorf("stale rates are given as current: %+v", got)
	}
}

func TestAFailoverIsMarkedAndMakesNoSpike(t *testing.T) {
	l := newFakeLeader()
	l.run(60, map[string]int{"billing": 100})
	l.elect()
	l.run(60, map[string]int{"billing": 100})
	for _, app := range []string{"", "billing"} {
		expect(t, "the calls of "+app, l.distinctRates(app, "5m"), "[missing 100]")
	}
	changes := l.History(l.now, "", "").Changes
	if len(changes) != 1 || changes[0].Leader != "n2" || !changes[0].At.Equal(l.now.Add(-59*time.Second)) {
		t.Errorf("the changes of leader are %v", changes)
	}
}

func TestTimeWithoutNoticesIsMissingAndTimeWithoutCallsIsZero(t *testing.T) {
	l := newFakeLeader()
	l.run(28, nil)
	l.run(30, map[string]int{"billing": 10})
	l.now = l.now.Add(time.Minute)
	l.elect()
	l.run(30, map[string]int{"stock": 50})
	expect(t, "the cluster", l.distinctRates("", "5m"), "[missing 0 10 missing 50]")
	expect(t, "billing", l.distinctRates("billing", "5m"), "[missing 0 10 missing 0]")
}

func TestAnAppThatIsAddedAgainCountsFromZero(t *testing.T) {
	l := newFakeLeader()
	l.run(20, map[string]int{"billing": 10})
	delete(l.apps, "billing")
	l.run(20, map[string]int{"billing": 10})
	expect(t, "billing", l.distinctRates("billing", "5m"), "[missing 10]")
}

func TestTheDefaultRangeGrowsToAnHourAndNoFurther(t *testing.T) {
	l := newFakeLeader()
	for _, want := range []string{"5m", "15m", "15m", "1h"} {
		l.run(250, map[string]int{"billing": 1})
		expect(t, "the range", l.History(l.now, "", "").Range, want)
	}
	l.run(2*3600, map[string]int{"billing": 1})
	expect(t, "the hour", l.distinctRates("billing", "1h"), "[1]")
	if n := len(l.total[2].closed); n > 241 {
		t.Errorf("an hour has %d samples", n)
	}
}

func TestAppsBeyondTheLimitHaveNoHistoryUntilThereIsRoom(t *testing.T) {
	l := newFakeLeader()
	manyApps := map[string]int{}
	for i := range maxTimelines {
		manyApps[fmt.Sprint("app", i)] = 1
	}
	l.tick(manyApps)
	l.run(20, map[string]int{"late": 10})
	expect(t, "without room", l.distinctRates("late", "5m"), "[missing]")
	expect(t, "its current rate", l.Traffic(l.now).Busiest[0].Calls, "10")

	l.Prune([]admin.AppStatus{{App: admin.App{Name: "late"}}}, l.now)
	l.run(20, map[string]int{"late": 10})
	expect(t, "with room", l.distinctRates("late", "5m"), "[missing 10]")
	expect(t, "apps and timelines", []int{len(l.Recorder.apps), l.timelines}, "[1 1]")
}

// BenchmarkObserve takes one notice in which 5,000 apps all had calls, once their hour is full.
func BenchmarkObserve(b *testing.B) {
	recorder, now := NewRecorder(), time.Unix(1_800_000_000, 0)
	var spent time.Duration
	calls := uint64(0)
	second := func() {
		calls++
		now = now.Add(time.Second)
		notice := &admin.Statistic{Time: now, Term: 1, Apps: make([]admin.AppStats, 5000)}
		for i := range notice.Apps {
			latency := append(make(admin.Histogram, 19, 20), calls)
			notice.Apps[i] = admin.AppStats{
				Name: fmt.Sprint("app", i), Stats: admin.Stats{Outcomes: admin.Outcomes{Calls: calls, Latency: latency}},
				Callers: []admin.CallerStats{{App: "shop", Calls: calls}},
			}
		}
		began := time.Now()
		recorder.Observe(now, notice)
		spent += time.Since(began)
	}
	for range 3700 {
		second()
	}
	spent = 0
	for b.Loop() {
		second()
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	runtime.KeepAlive(recorder)
	b.ReportMetric(float64(spent.Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "MiB")
}

func TestTheRateOfStreamBytesHoldsThroughAFailover(t *testing.T) {
	l := newFakeLeader()
	for i := range 8 {
		if i == 4 {
			l.elect()
		}
		l.all.Streams = 3
		l.all.StreamBytesIn += 1000
		l.all.StreamBytesOut += 1000
		l.tick(nil)
	}
	if got := l.Traffic(l.now); got.Streams != 3 || got.StreamBytes != 1000 {
		t.Errorf("got %+v", got)
	}
}
