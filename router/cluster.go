package router

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/soe-router/soe/fsm"
)

// Cluster is what the router needs of the replicated node beneath it. Package
// server implements it with package cluster. Where a method refuses for good,
// its error is an *fsm.Error.
type Cluster interface {
	// View returns the present view, and a channel that is closed when it changes.
	View() (View, <-chan struct{})
	// State returns this node's copy of the replicated state.
	State() *fsm.State
	// Apply commits a command, and returns once State has applied it. After any
	// error but an *fsm.Error or ErrNotLeader, the outcome is unknown.
	Apply(ctx context.Context, cmd fsm.Command) (fsm.Result, error)
	// ApplyBatch commits commands that name the same Term as consecutive log
	// entries. After an error it returns the results of the leading ones that
	// were applied. No command is applied unless all before it were.
	ApplyBatch(ctx context.Context, cmds []fsm.Command) ([]fsm.Result, error)
	// Verify is the read barrier: it checks with a quorum that this node still leads.
	Verify(ctx context.Context) error
	// DialLeader opens a stream that ends in the leader's Serve, for the client
	// with the given address. With no address, it ends in the leader's ServeTrunk.
	DialLeader(ctx context.Context, client string) (net.Conn, error)

	// Status asks every member about itself.
	Status(ctx context.Context) []NodeStatus
	// Transfer hands leadership to the named node, or to the best one if to is empty.
	Transfer(ctx context.Context, to string) error
	// Remove takes a node out of the cluster.
	Remove(ctx context.Context, node string) error
	// Backup writes a backup of the replicated state.
	Backup(ctx context.Context, w io.Writer) error
}

// ErrNotLeader says that a Cluster did nothing, because this node does not lead.
var ErrNotLeader = errors.New("this node is not the leader")

// A View is what this node knows of the cluster.
type View struct {
	ClusterID string
	// Leader is the name of the leader of Term, or empty if none is known.
	Leader string
	Term   uint64
	// Leading is the term that this node has begun and still leads, or 0.
	Leading uint64
	Members []Member
	// Loads has what the members last said of themselves, by name. Connections and
	// Endpoints change without a signal.
	Loads map[string]Load
}

// A Member is a node of the cluster as this node sees it.
type Member struct {
	Name string
	// Role is the node's part in Raft, such as "leader" or "follower".
	Role  string
	Voter bool
	Alive bool
	// Address is where clients can reach the node.
	Address string
}

// A NodeStatus is a member with what it says of itself, if it answers.
type NodeStatus struct {
	Member
	// PeerAddress is where the other nodes reach it.
	PeerAddress string
	// Version is that of its build.
	Version string
	// Gossip is "alive", "left" or "failed".
	Gossip string
	// Connections is the number of clients whose connections it holds.
	Connections int
	// Endpoints, Capacity and Busy are as in its Load.
	Endpoints, Capacity int
	Busy                bool
	// Applied is the index of the last command that it has applied, and Lag is how
	// far that is behind the leader.
	Applied, Lag uint64
	// Hash is that of its state at HashIndex.
	Hash      string
	HashIndex uint64
	// StoreError is why it cannot write to its disk, if it cannot.
	StoreError string
}
