//go:build linux || darwin

package socket

import "time"

const (
	// spinTime is the longest that a poller looks for input before it sleeps. It is about twice
	// what a sleep and a wake-up cost on a virtual machine.
	spinTime = 75 * time.Microsecond
	// maxSpinPause is the most waits that pass without spinning after a spin has found nothing.
	maxSpinPause = 1024
)

// A spinner waits for a poller's next events. When two nearby peers take turns, the next message
// comes sooner than a sleeping processor wakes up. So the spinner polls for a moment first, for as
// long as that mostly finds something. On a slower link, or with few messages, it hardly ever does.
type spinner struct {
	yield func() // lets another thread have the processor
	now   func() time.Time

	// pause doubles with each spin that finds nothing, and falls by a quarter with each other.
	pause int
	// skips is how many waits are left of the current pause.
	skips int
}

// await returns the result of wait, which takes the timeout of epoll_wait, once that has found
// events or failed. single says that the last round had one event, as it has when peers take turns.
func (s *spinner) await(single bool, wait func(msec int) (int, error)) (int, error) {
	if !single || s.skips > 0 {
		s.skips = max(s.skips-1, 0)
		return wait(-1)
	}
	for end := s.now().Add(spinTime); s.now().Before(end); s.yield() {
		n, err := wait(0)
		if n > 0 || err != nil {
			s.pause = s.pause * 3 / 4
			return n, err
		}
	}
	s.pause = min(2*s.pause+1, maxSpinPause)
	s.skips = s.pause
	return wait(-1)
}
