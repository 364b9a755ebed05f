package router

import (
	"sync"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

const (
	// maxStartingSessions bounds the new sessions that wait for a signature check or
	// a commit. It keeps both queues short for resumes, admins and posts.
	maxStartingSessions = 512
	// Refused clients are asked to return retrySpacing apart, within these bounds.
	retrySpacing                 = time.Millisecond
	minRetryAfter, maxRetryAfter = 250 * time.Millisecond, 10 * time.Second
)

// An admission paces the logins that start a session. The zero value is ready to use.
type admission struct {
	mu       sync.Mutex // guards the fields below
	starting int        // the logins that have entered and not left
	// lastReturn is the latest time for which a refused client was told to come back.
	lastReturn time.Time
}

// enter admits a login, which must then call leave, or tells it when to come back.
func (a *admission) enter(now time.Time) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.starting < maxStartingSessions {
		a.starting++
		return nil
	}
	wait := min(max(a.lastReturn.Sub(now)+retrySpacing, minRetryAfter), maxRetryAfter)
	a.lastReturn = now.Add(wait)
	refusal := wire.Errorf(wire.CodeOverloaded, "the leader is busy with %d other logins; come back in %v", a.starting, wait.Round(time.Millisecond))
	refusal.RetryAfterMS = int(wait.Milliseconds())
	return refusal
}

func (a *admission) leave() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.starting--
}
