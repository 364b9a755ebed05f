package placement

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

const (
	// settleTime is how long the open nodes must have been the same before any sheds. It
	// lets a crowd finish reconnecting, and a node that keeps failing draws nobody.
	settleTime = 5 * time.Second
	// A node waits as long again after a second in which it has grown by a growthDivisor.
	growthDivisor = 30

	// Each second a node sheds a rateDivisor of its endpoints, within these bounds.
	rateDivisor, minRate, maxRate = 100, 5, 200

	// reviewInterval is how often a node checks that its shedding has an effect. Behind a
	// balancer that picks at random, as few as one in each progressDivisor lands where it should.
	reviewInterval  = 10 * time.Second
	progressDivisor = 40
	// If it has none, the node pauses. The pause doubles from the first of these to the second.
	minPause, maxPause = 15 * time.Second, 30 * time.Minute
)

// A Shedder decides when one node sends idle endpoints away. The zero value is ready to use.
type Shedder struct {
	placement wire.Placement // as of the last step
	endpoints int            // the node's own, as of the last step
	notBefore time.Time
	pause     time.Duration // the last one, or 0 if shedding has worked since

	// These are about the present round, which ends with a review. reviewAt is zero between rounds.
	reviewAt         time.Time
	shortfallAtStart int
	shed             int
}

// Step is called each second. It may call shed, which must close up to n idle endpoints
// that are [Movable], and return how many it has closed.
func (s *Shedder) Step(now time.Time, nodes Nodes, self string, shed func(n int, p wire.Placement) int) {
	if p := nodes.Placement(); !slices.Equal(p, s.placement) {
		*s = Shedder{placement: p, notBefore: now.Add(settleTime)}
	}
	// While a crowd logs in, gossip lags, so each node thinks that it holds more than the others.
	own, before := nodes.Find(self).Endpoints, s.endpoints
	s.endpoints = own
	if settled := now.Add(settleTime); own > before+before/growthDivisor+minRate && settled.After(s.notBefore) {
		s.notBefore = settled
	}
	excess, shortfall := nodes.imbalance(self)
	if excess == 0 {
		s.reviewAt = time.Time{}
		return
	}
	if !s.reviewAt.IsZero() && !now.Before(s.reviewAt) {
		s.review(now, shortfall)
	}
	if now.Before(s.notBefore) {
		return
	}
	if s.reviewAt.IsZero() {
		s.reviewAt, s.shortfallAtStart, s.shed = now.Add(reviewInterval), shortfall, 0
	}
	rate := min(max(own/rateDivisor, minRate), maxRate)
	s.shed += shed(min(rate, excess), s.placement)
}

// Movable returns the test for the endpoints that a node may send away: those whose home is
// another node. Names hash over addresses, so a node that shares its address with another,
// as when all advertise a load balancer's, is nobody's home and may send any.
func Movable(p wire.Placement, self string) func(endpoint string) bool {
	own := slices.IndexFunc(p, func(place wire.Place) bool { return place.Node == self })
	shared := own >= 0 && slices.ContainsFunc(p, func(place wire.Place) bool { return place.Node != self && place.Address == p[own].Address })
	return func(endpoint string) bool { return shared || p.Home(endpoint).Node != self }
}

// review ends a round. Endpoints that always come back to this node, as through a balancer
// that goes by their addresses, must not be sent away for ever.
func (s *Shedder) review(now time.Time, shortfall int) {
	s.reviewAt = time.Time{}
	if s.shortfallAtStart-shortfall > s.shed/progressDivisor {
		s.pause = 0
		return
	}
	s.pause = min(max(2*s.pause, minPause), maxPause)
	s.notBefore = now.Add(s.pause)
}

// imbalance returns how many endpoints the named node has beyond its share, and how many
// the other open nodes lack. Only a node that lacks more than a tenth of its share counts,
// which chance alone seldom causes. If there is none, both results are 0.
func (nodes Nodes) imbalance(self string) (excess, shortfall int) {
	sharing := slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.Capacity <= 0 || n.Name != self && !n.isOpen() })
	var endpoints, capacity float64
	for _, n := range sharing {
		endpoints, capacity = endpoints+float64(n.Endpoints), capacity+float64(n.Capacity)
	}
	share := func(n Node) int { return int(endpoints*float64(n.Capacity)/capacity + 0.5) }
	for _, n := range sharing {
		if lacks := share(n) - n.Endpoints; n.Name != self && lacks > share(n)/10+2 {
			shortfall += lacks
		}
	}
	own := sharing.Find(self)
	if own.Capacity == 0 || shortfall == 0 {
		return 0, 0
	}
	return max(own.Endpoints-share(own), 0), shortfall
}
