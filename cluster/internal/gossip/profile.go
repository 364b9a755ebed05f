package gossip

import (
	"bytes"
	"encoding/binary"
)

// A Profile is what a node gossips about itself. The peer port sends it as JSON.
type Profile struct {
	// Address is where clients reach the node.
	Address string `json:"address"`
	Version string `json:"version"`
	Load    int    `json:"load"`
	// NonVoter says that the node is not meant to have a vote.
	NonVoter bool `json:"non_voter,omitempty"`
	// Endpoints, Capacity and Busy are those of cluster.Occupancy.
	Endpoints int  `json:"endpoints,omitempty"`
	Capacity  int  `json:"capacity,omitempty"`
	Busy      bool `json:"busy,omitempty"`
}

// The bits of the encoded Flags.
const (
	flagNonVoter = 1 << iota
	flagBusy
)

// encode returns Load(4) Address 0 Version 0 Flags(1) Endpoints(4) Capacity(4). The limits on
// a node's address and version keep that within 512 bytes, beyond which memberlist panics.
// The first release stops reading at the end of the version.
func (p Profile) encode() []byte {
	data := append(binary.BigEndian.AppendUint32(nil, uint32(p.Load)), p.Address+"\x00"+p.Version+"\x00"...)
	var flags byte
	if p.NonVoter {
		flags |= flagNonVoter
	}
	if p.Busy {
		flags |= flagBusy
	}
	data = binary.BigEndian.AppendUint32(append(data, flags), uint32(p.Endpoints))
	return binary.BigEndian.AppendUint32(data, uint32(p.Capacity))
}

// decodeProfile ignores any further bytes, which a later release may add.
func decodeProfile(data []byte) Profile {
	if len(data) < 4 {
		return Profile{}
	}
	number := func(b []byte) int { return int(int32(binary.BigEndian.Uint32(b))) }
	address, rest, _ := bytes.Cut(data[4:], []byte{0})
	version, rest, _ := bytes.Cut(rest, []byte{0})
	p := Profile{Address: string(address), Version: string(version), Load: number(data)}
	if len(rest) >= 9 {
		p.NonVoter, p.Busy = rest[0]&flagNonVoter != 0, rest[0]&flagBusy != 0
		p.Endpoints, p.Capacity = number(rest[1:]), number(rest[5:])
	}
	return p
}
