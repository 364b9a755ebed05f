package cluster

import (
	"slices"
	"testing"

	"github.com/hashicorp/raft"
)

func TestALeaderThatMayMerelyBeSlowCanBeSilentForLonger(t *testing.T) {
	slowThenSteady := func(ticks int) []int { return append([]int{slowTicks}, slices.Repeat([]int{1}, ticks)...) }
	for name, test := range map[string]struct {
		silences   []int // in ticks, each before a request
		hasWritten bool
		sessions   int
		want       int
	}{
		"prompt":        {[]int{1, slowTicks - 1}, true, crowdSessions - 1, lostTicks},
		"new":           {[]int{1}, false, 0, slowLostTicks},
		"with a crowd":  {[]int{1}, true, crowdSessions, slowLostTicks},
		"slow":          {slowThenSteady(slowMemory - 1), true, 0, slowLostTicks},
		"slow long ago": {slowThenSteady(slowMemory), true, 0, lostTicks},
	} {
		const term = 1
		var m leaderMonitor
		for _, ticks := range append([]int{0}, test.silences...) {
			for range ticks {
				m.tick(term, false, test.sessions)
			}
			m.beginRequest()
			m.tick(term, false, test.sessions) // the request takes a while
			m.endRequest(raft.Server{ID: "leader"}, term, test.hasWritten)
		}
		silence := 0
		for !m.leaderLost(term) {
			silence = m.tick(term, false, test.sessions)
		}
		if silence != test.want {
			t.Errorf("%s: lost after %d ticks, want %d", name, silence, test.want)
		}
	}
}
