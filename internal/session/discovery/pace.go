package discovery

import (
	"math/rand/v2"
	"time"
)

// A Pace says how hard a client looks for a leader.
type Pace int

const (
	// Starting is for a client that has not had a session yet.
	Starting Pace = iota
	// Urgent is for a client that calls depend on.
	Urgent
	// Idle is for all others. They take their time, since there may be thousands
	// of them and their handshakes would slow the election down.
	Idle
)

// timing is the delays that make up a Pace.
type timing struct {
	stagger  time.Duration // between the first attempts at different addresses
	retry    time.Duration // the least after an attempt that failed
	hedge    time.Duration // before another attempt joins one that has had no answer
	election time.Duration // the same, if the node has said that it has no leader

	// These are how long a relayed client waits for the leader's own address, if
	// that is likely to work and if nothing is known about it.
	directLikely, directUnknown time.Duration
}

const ms = time.Millisecond

var timings = [...]timing{
	Starting: {stagger: 50 * ms, retry: 20 * ms, hedge: time.Second, election: 2 * time.Second, directLikely: time.Second, directUnknown: 250 * ms},
	Urgent:   {stagger: 10 * ms, retry: 5 * ms, hedge: 200 * ms, election: 400 * ms, directLikely: 200 * ms, directUnknown: 20 * ms},
	Idle:     {stagger: 250 * ms, retry: 50 * ms, hedge: 3 * time.Second, election: 5 * time.Second, directLikely: time.Second, directUnknown: 250 * ms},
}

// Hedge returns how long a client at this pace waits for an answer before it
// also tries another connection.
func (p Pace) Hedge() time.Duration { return timings[p].hedge }

// Jitter returns a random duration between d/2 and d, so that clients that lost
// their connections together do not act together.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
