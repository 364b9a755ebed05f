package liveness

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// Thousands of clients that each behave well can still overwhelm a cluster together,
// with their heartbeats and above all when they reconnect. Only the leader knows how
// many they are, so they are told how far to ease off.

const (
	// Each session of the cluster adds this much to the interval of an idle instance.
	instanceIdleStep = 500 * time.Microsecond
	// MaxInstanceIdle lets an idle instance notice a silent leader or link, and resume,
	// before the default grace ends.
	MaxInstanceIdle = 4 * time.Second

	// idleStep is the same for consumers and endpoints, which together then send
	// 200 heartbeats a second until they reach maxIdle.
	idleStep = 5 * time.Millisecond
	// maxIdle is below the minute after which many proxies close a silent connection.
	maxIdle = 55 * time.Second
)

// A Plan says how often a connection's client sends heartbeats. It is fixed at the login.
type Plan struct {
	// Interval is what the Welcome states.
	Interval time.Duration `json:"interval"`
	// Paced says that the client follows a wire.Pacing, and MayIdle that this may
	// lengthen its interval while it is idle.
	Paced   bool `json:"paced,omitempty"`
	MayIdle bool `json:"may_idle,omitempty"`
	// Instance says that the client is in its app's balancing pool. Other instances' calls
	// wait for it after a failover, so its interval stays short.
	Instance bool `json:"instance,omitempty"`
}

// A Crowd is how many clients the whole cluster has.
type Crowd struct {
	Sessions int `json:"sessions"`
	// Active is the sum of every node's Monitor.Active.
	Active int `json:"active"`
}

// IdleInterval returns how long an idle client may leave between heartbeats. It is
// 0 while the crowd is too small for that to be longer than the default interval.
func (c Crowd) IdleInterval(instance bool) time.Duration {
	interval := min(time.Duration(c.Sessions)*idleStep, maxIdle)
	if instance {
		interval = min(time.Duration(c.Sessions)*instanceIdleStep, MaxInstanceIdle)
	}
	if interval <= time.Second {
		return 0
	}
	return interval
}

// Pacing returns what the plan's client is asked while the crowd has this size.
func (p Plan) Pacing(crowd Crowd) wire.Pacing {
	if !p.Paced {
		return wire.Pacing{}
	}
	pacing := wire.Pacing{
		SpreadMS:       int(Spread(crowd.Sessions).Milliseconds()),
		ActiveSpreadMS: int(Spread(crowd.Active).Milliseconds()),
	}
	if p.MayIdle {
		pacing.IdleHeartbeatMS = int(crowd.IdleInterval(p.Instance).Milliseconds())
	}
	return pacing
}

// Spread returns the period over which so many clients should spread their dials.
func Spread(clients int) time.Duration {
	const (
		smallestCrowd = 200 // a node takes fewer than these at once
		perClient     = 400 * time.Microsecond
		longest       = 3 * time.Second // well within the default grace
	)
	if clients < smallestCrowd {
		return 0
	}
	return min(time.Duration(clients)*perClient, longest)
}
