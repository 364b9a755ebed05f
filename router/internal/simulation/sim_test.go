package simulation

import (
	"flag"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

var (
	replay    = flag.Uint64("seed", 0, "run this one schedule and print its trace")
	from      = flag.Uint64("from", 1, "the first seed")
	schedules = flag.Uint64("schedules", defaultSchedules, "how many seeds to run")
	only      = flag.String("only", "", "count only these kinds of violation, such as duplicate,misorder")
)

// requiredStates are the states that the schedules must reach to prove anything.
var requiredStates = []string{
	"a frame was lost",
	"a login replaced a standing connection",
	"a client refused a lower term",
	"a deposed leader handed out a call",
	"an instance held a call in doubt",
	"a resent call went beyond a window",
	"a key moved between instances",
	"a keyed call was sent ahead of its turn",
	"an idempotent call ran twice",
	"a handler was interrupted",
	"a congested caller was held back",
	"a connection was closed as slow",
	"a provider left with all its answers confirmed",
	"a provider left before a caller had confirmed",
	"a departure counted for a caller without receipts",
	"a session ended: expired",
	"a session ended: kicked",
	"a session ended: logout",
	"an expired call learned that it had not run",
	"a call failed: canceled",
	"a call failed: deadline",
	"a call failed: no_service",
	"a call failed: not_found",
	"a call failed: outcome_unknown",
	"a call failed: overloaded",
	"a call failed: reply_lost",
	"a call failed: unsupported",
	"a large answer came in a stream",
	"a stream was read to its end",
	"a later leader passed bytes of a stream on",
	"the router asked for a replay",
	"segments filled an output",
	"a stream ended: aborted",
	"a stream ended: not_authorized",
	"a stream ended: outcome_unknown",
	"a stream ended: reset",
}

func TestMain(m *testing.M) {
	debug.SetGCPercent(2000) // a schedule makes much garbage and keeps almost nothing
	m.Run()
}

func TestNoScheduleBreaksAPromise(t *testing.T) {
	if *replay != 0 {
		for _, v := range simulate(*replay, os.Stdout).violations {
			t.Errorf("%s: %s", v.kind, v.detail)
		}
		return
	}
	reached, made, answered := map[string]uint64{}, 0, 0
	for n := range *schedules {
		seed := *from + n
		w := simulate(seed, nil)
		for _, v := range w.violations {
			if *only == "" || slices.Contains(strings.Split(*only, ","), v.kind) {
				t.Fatalf("schedule %d: %s: %s\nreplay: go test ./router/internal/simulation -run Promise -seed %d\n%s",
					n+1, v.kind, v.detail, seed, traceOf(seed))
			}
		}
		for state := range w.reached {
			reached[state]++
		}
		made += len(w.calls)
		for _, k := range w.calls {
			if k.answered != nil {
				answered++
			}
		}
	}
	t.Logf("%d schedules made %d calls, of which %d succeeded", *schedules, made, answered)
	for _, state := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%7d %s", reached[state], state)
	}
	for _, state := range slices.Concat(requiredStates, edgeStates, endpointStates, steeringStates) {
		if reached[state] < min(*schedules/200, 25) {
			t.Errorf("only %d of %d schedules reached %q", reached[state], *schedules, state)
		}
	}
}

func TestASeedAlwaysGivesTheSameSchedule(t *testing.T) {
	for seed := range uint64(30) {
		if first, second := traceOf(seed), traceOf(seed); first != second {
			t.Fatalf("seed %d gave two traces:\n%s\n%s", seed, first, second)
		}
	}
}

func traceOf(seed uint64) string {
	var trace strings.Builder
	simulate(seed, &trace)
	return trace.String()
}
