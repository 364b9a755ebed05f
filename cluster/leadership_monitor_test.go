package cluster

import (
	"testing"

	"github.com/hashicorp/raft"
)

// monitorLeader has a monitor hear a leader after each of the silences, which are in ticks. It
// returns the silence after which the monitor then takes that leader for dead.
func monitorLeader(silences ...[]int) (lostAfter int) {
	var m leaderMonitor
	const term = 1
	m.endRequest(raft.Server{ID: "leader"}, term, true)
	for _, some := range silences {
		for _, ticks := range some {
			for range ticks {
				m.tick(term, false)
			}
			m.beginRequest()
			m.tick(term, false) // the request takes a while
			m.endRequest(raft.Server{ID: "leader"}, term, true)
		}
	}
	for !m.leaderLost(term) {
		lostAfter = m.tick(term, false)
	}
	return lostAfter
}

// steady returns the silences of a leader that is heard at every tick.
func steady(ticks int) []int {
	silences := make([]int, ticks)
	for i := range silences {
		silences[i] = 1
	}
	return silences
}

func TestALeaderThatIsNewOrWasSlowMayBeSilentForLonger(t *testing.T) {
	for _, test := range []struct {
		name      string
		got, want int
	}{
		{"new", monitorLeader(), slowLostTicks},
		{"settled", monitorLeader(steady(settlingTicks)), lostTicks},
		{"with usual pauses", monitorLeader(steady(settlingTicks), []int{slowTicks - 1}), lostTicks},
		{"slow", monitorLeader(steady(settlingTicks), []int{slowTicks}, steady(slowMemory-1)), slowLostTicks},
		{"slow long ago", monitorLeader([]int{slowTicks}, steady(slowMemory)), lostTicks},
	} {
		if test.got != test.want {
			t.Errorf("%s: lost after %d ticks, want %d", test.name, test.got, test.want)
		}
	}
}
