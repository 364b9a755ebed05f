package discovery

import (
	"cmp"
	"context"
	"slices"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// An endpoint does not follow the leader. It stays at its home, the node that its name
// hashes to, or at any node if it cannot reach that one, as behind a load balancer.

// SetEndpoint makes the pool that of the endpoint with the address NAME@APP. It is
// called before the first search.
func (p *AddressPool) SetEndpoint(address string) {
	p.endpoint = address
	// The seeds are often the nodes' own addresses, and the first dial then finds the home.
	for _, seed := range p.seeds {
		p.placement = append(p.placement, wire.Place{Address: seed, Weight: 1})
	}
}

// RecordPlacement learns from the GOAWAY with which a node has sent the endpoint away.
func (p *AddressPool) RecordPlacement(placement wire.Placement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A client on a WebSocket is advertised no addresses, and must keep to its seeds.
	if !slices.ContainsFunc(p.advertised, func(address string) bool { return address != "" }) {
		return
	}
	p.placement = placement
	for _, place := range placement {
		p.advertised = append(p.advertised, place.Address)
	}
}

// sortByScore puts an endpoint's best places first, and keeps the order of other addresses.
// The caller holds mu.
func (p *AddressPool) sortByScore(addresses []string) {
	if p.endpoint == "" {
		return
	}
	scores := map[string]float64{}
	for _, place := range p.placement {
		scores[place.Address] = place.Score(p.endpoint)
	}
	slices.SortStableFunc(addresses, func(x, y string) int { return cmp.Compare(scores[y], scores[x]) })
}

// preferHome returns a connection to the endpoint's home if one can be had soon, and
// otherwise found. It closes the other.
//
// Only a first login goes to this trouble. A later one has dialed the places in their order
// already, and calls may be waiting for it.
func (s *Search) preferHome(ctx context.Context, found *transport.Conn) *transport.Conn {
	home, holder := found.Hello.Placement.Home(s.Pool.endpoint), cmp.Or(found.Hello.Via, found.Hello.Node)
	if !s.Pace().Starting || home.Node == holder || !slices.Contains(found.Hello.Nodes, home.Address) {
		return found
	}
	return s.prefer(ctx, found, home.Address, func(*wire.Hello) bool { return true })
}
