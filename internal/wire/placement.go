package wire

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
)

// A Placement lists the nodes that take new endpoints. It is in the Hello, and in the
// GoAway with which a node sends an endpoint to another.
type Placement []Place

// A Place is a node that takes new endpoints.
type Place struct {
	Node string `json:"node"`
	// Address is where clients reach it.
	Address string `json:"address"`
	// Weight is positive. The node's share of all names is its share of all weights.
	Weight int `json:"weight"`
}

// Score ranks the place for the endpoint with the address NAME@APP. This is weighted
// rendezvous hashing: a node that comes or goes changes the best place only of its own names.
//
// It hashes the node's address and not its name, so that a client can rank its seeds
// before it has heard from any.
func (p Place) Score(endpoint string) float64 {
	sum := sha256.Sum256([]byte(endpoint + "\n" + p.Address))
	uniform := (float64(binary.BigEndian.Uint32(sum[:])) + 0.5) / (1 << 32)
	return float64(p.Weight) / -math.Log(uniform)
}

// Home returns the place with the highest score, or the zero Place if there is none.
func (p Placement) Home(endpoint string) (home Place) {
	var best float64
	for _, place := range p {
		if score := place.Score(endpoint); score > best {
			home, best = place, score
		}
	}
	return home
}
