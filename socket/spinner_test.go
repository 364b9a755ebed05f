//go:build linux || darwin

package socket

import (
	"math/rand/v2"
	"testing"
	"time"
)

// spinAmong has a spinner wait for many events on a simulated clock. It returns the share of the
// waits in which it slept, and the share of the time for which it spun.
func spinAmong(gap func() time.Duration) (slept, spun float64) {
	const events, step = 100_000, time.Microsecond
	var now, next time.Duration
	s := spinner{
		now:   func() time.Time { return time.Time{}.Add(now) },
		yield: func() { now, spun = now+step, spun+float64(step) },
	}
	for range events {
		next = now + gap()
		_, _ = s.await(true, func(msec int) (int, error) {
			if msec < 0 {
				now, slept = next, slept+1
			}
			if now < next {
				return 0, nil
			}
			return 1, nil
		})
	}
	return slept / events, spun / float64(now)
}

func TestAPollerSpinsOnlyWhileThatFindsEvents(t *testing.T) {
	if slept, _ := spinAmong(func() time.Duration { return spinTime / 2 }); slept > 0 {
		t.Errorf("between peers that take quick turns, it slept in %.3f of the waits", slept)
	}
	if _, spun := spinAmong(func() time.Duration { return 2 * spinTime }); spun > 0.01 {
		t.Errorf("on a slower link, it spun for %.3f of the time", spun)
	}
	random := rand.New(rand.NewPCG(1, 1))
	if _, spun := spinAmong(func() time.Duration { return time.Duration(random.ExpFloat64() * float64(100*time.Microsecond)) }); spun > 0.01 {
		t.Errorf("with 10,000 messages a second at random, it spun for %.3f of the time", spun)
	}
}
