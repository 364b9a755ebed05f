package wire

// FeatureTrunks says that the client acts on a LeaderChange.
const FeatureTrunks = "trunks"

// OpLeader is the ServiceId of the NOTICE whose body is a LeaderChange.
const OpLeader int16 = -15

// A LeaderChange tells a client that the node which holds its connection has resumed
// its session, at a new leader or at the same one. That node resends the client's calls.
// The client notes the term and the epoch, and replays its streams.
type LeaderChange struct {
	// Term, Node, Leader and Via are as in a Hello.
	Term   uint64 `json:"term"`
	Node   string `json:"node"`
	Leader string `json:"leader"`
	Via    string `json:"via,omitempty"`
	// Epoch is the current epoch. See Stamp.
	Epoch uint32 `json:"epoch"`
}
