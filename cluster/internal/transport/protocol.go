package transport

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/gossip"
	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/fsm"
)

// Nodes of different releases talk to each other during a rolling upgrade, so
// the JSON in this file may gain fields but must not otherwise change.

// The kinds of Request.
const (
	// KindStatus asks for the node's Status.
	KindStatus = "status"
	// KindJoin asks the leader to add the caller, to correct its address or to give it a vote.
	KindJoin = "join"
	// KindRaft turns the connection over to Raft.
	KindRaft = "raft"
	// KindRelay turns the connection into a client's stream to the leader.
	KindRelay = "relay"
)

// A Request is the first message on a connection. Port.Dial fills in Cluster,
// From, RunID and FromAddress.
type Request struct {
	Kind string `json:"kind"`
	// Cluster is the id of the caller's cluster, if it is in one.
	Cluster string        `json:"cluster,omitempty"`
	From    raft.ServerID `json:"from"`
	// RunID changes each time that the caller starts.
	RunID string `json:"boot"`
	// FromAddress is the caller's Addresses.Announcement. The first release gives none.
	FromAddress string `json:"from_address,omitempty"`
	// To is the member that the caller means to reach. Without it, any will do.
	To raft.ServerID `json:"to,omitempty"`

	// Address is the caller's own for KindJoin, and the client's for KindRelay.
	Address string `json:"address,omitempty"`
	// Vote is set for KindJoin once the caller has caught up.
	Vote bool `json:"vote,omitempty"`
	// NonVoter is set for KindJoin by a caller that will never ask for a vote.
	NonVoter bool `json:"non_voter,omitempty"`
	// Level is, for KindJoin, the highest feature level that the caller supports.
	Level fsm.Level `json:"level,omitempty"`
}

// A Reply answers a Request.
type Reply struct {
	// Refusal is why the request was turned down, or "".
	Refusal string  `json:"refusal,omitempty"`
	Status  *Status `json:"status,omitempty"`
}

// A Status is what a node tells a peer about itself.
type Status struct {
	ID      raft.ServerID `json:"id"`
	Cluster string        `json:"cluster,omitempty"`
	Members []raft.Server `json:"members,omitempty"`
	// Moved has the members that the node reaches, but not where Members lists them.
	Moved map[raft.ServerID]string `json:"moved,omitempty"`
	// Keys has the Protocol of each of the node's cluster keys.
	Keys  []string `json:"keys"`
	RunID string   `json:"boot"`
	// GossipAddress is empty until the node has started to gossip.
	GossipAddress string         `json:"gossip,omitempty"`
	Profile       gossip.Profile `json:"profile"`
	// Level is the highest feature level that the node supports.
	Level fsm.Level `json:"level,omitempty"`

	Role string `json:"role"`
	Term uint64 `json:"term"`
	// Leading is set once a leader has committed the first command of its term.
	Leading bool `json:"leading,omitempty"`
	// LeaderLost is set when the node thinks that the leader of Term is dead.
	LeaderLost bool `json:"orphaned,omitempty"`
	// LastTerm and LastIndex describe the last entry of its log.
	LastTerm  uint64 `json:"last_term"`
	LastIndex uint64 `json:"last_index"`

	// Applied is the index of the last command in its state, and Hash that state's hash.
	Applied uint64 `json:"applied"`
	Hash    string `json:"hash"`
	// StoreError is why its disk takes no writes, or "".
	StoreError string `json:"store_error,omitempty"`
}

// isMemberAt reports whether the status, which may be nil, is that of the member
// that a cluster lists at an address.
func (s *Status) isMemberAt(cluster, address string) bool {
	if s == nil || cluster == "" || s.Cluster != cluster {
		return false
	}
	listed, _ := membership.Find(s.Members, s.ID)
	return membership.HostPort(listed) == address
}

// A RefusalError is another node's reason for turning a request down.
type RefusalError string

// Error returns the reason.
func (r RefusalError) Error() string { return string(r) }

// WriteMessage writes a Request or a Reply as Length(2) JSON.
func WriteMessage(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(body) > math.MaxUint16 {
		return fmt.Errorf("a peer message of %d bytes is too long", len(body))
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(body))), body...))
	return err
}

// ReadMessage reads what WriteMessage wrote, and not a byte more.
func ReadMessage(r io.Reader, message any) error {
	var length [2]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	body := make([]byte, binary.BigEndian.Uint16(length[:]))
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return json.Unmarshal(body, message)
}
