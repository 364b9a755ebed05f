package discovery

import (
	"math/rand/v2"
	"time"
)

// A Pace says how hard a client looks for a leader.
type Pace struct {
	// Starting says that the client has not had a session yet.
	Starting bool
	// Spread is the period over which the clients that dial along with this one spread
	// out, or 0 if they are few. The longer it is, the more patient the search: a node
	// is then most likely slow because it is busy, and more attempts would add to that.
	Spread time.Duration
	// Queued makes each attempt wait its turn among those of the process's other clients.
	Queued bool
	// Outdated, unless nil, is closed when the client's pace has changed.
	Outdated <-chan struct{}
}

// timing is the delays that make up a Pace.
type timing struct {
	// patience is how long the first attempt holds all others back while it has no
	// leader. Later ones do so for longer, up to maxHold. For a client with a session,
	// that must leave time to try the other addresses before the grace runs out.
	patience, maxHold time.Duration

	stagger  time.Duration // between the first attempts at different addresses
	retry    time.Duration // the least after an attempt that failed
	hedge    time.Duration // before another attempt at one address joins one that has had no answer
	election time.Duration // the same, if the node has said that it has no leader

	// These are how long a relayed client waits for the leader's own address, if
	// that is likely to work and if nothing is known about it.
	directLikely, directUnknown time.Duration
}

const ms = time.Millisecond

func (p Pace) timing() timing {
	t := timing{maxHold: time.Second, stagger: 10 * ms, retry: 5 * ms, hedge: 200 * ms, election: 400 * ms, directLikely: 200 * ms, directUnknown: 20 * ms}
	if p.Starting {
		// It cannot know yet whether it is one of a crowd, and no call waits for it.
		t = timing{patience: 250 * ms, maxHold: attemptTimeout, retry: 20 * ms, hedge: time.Second, election: 2 * time.Second, directLikely: time.Second, directUnknown: 250 * ms}
	}
	t.patience = max(t.patience, p.Spread*3/2)
	t.maxHold = max(t.maxHold, t.patience)
	t.retry = max(t.retry, p.Spread/40)
	t.hedge = max(t.hedge, t.patience)
	t.election = max(t.election, t.patience)
	t.directLikely = max(t.directLikely, p.Spread)
	t.directUnknown = max(t.directUnknown, p.Spread/8)
	return t
}

// Hedge returns how long a client at this pace waits for an answer before it
// also tries another connection.
func (p Pace) Hedge() time.Duration { return p.timing().hedge }

// Jitter returns a random duration between d/2 and d, so that clients that lost
// their connections together do not act together.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
