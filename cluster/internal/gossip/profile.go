package gossip

import (
	"encoding/binary"
	"strings"
)

// A Profile is what a node gossips about itself. The peer port sends it as JSON.
type Profile struct {
	// Address is where clients reach the node.
	Address string `json:"address"`
	Version string `json:"version"`
	Load    int    `json:"load"`
}

// encode returns Load(4) Address 0 Version. The limits on a node's address and
// version keep that within 512 bytes, beyond which memberlist panics.
func (p Profile) encode() []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(p.Load)), p.Address+"\x00"+p.Version...)
}

// decodeProfile ignores the fields after the version, which a later release may add.
func decodeProfile(data []byte) Profile {
	if len(data) < 4 {
		return Profile{}
	}
	address, rest, _ := strings.Cut(string(data[4:]), "\x00")
	version, _, _ := strings.Cut(rest, "\x00")
	return Profile{Address: address, Version: version, Load: int(int32(binary.BigEndian.Uint32(data)))}
}
