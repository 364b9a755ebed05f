package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/gossip"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/dnscache"
)

// A Node is one member of a cluster. Its methods are safe for concurrent use.
type Node struct {
	// Open sets these, and they never change afterwards.
	cfg       Config
	log       *slog.Logger
	id        raft.ServerID
	runID     string // differs for each start of the node
	dir       *datadir.Dir
	keys      transport.Keyring
	listener  net.Listener // of the peer port; nil without a cluster key
	dns       *dnscache.Cache
	port      *transport.Port
	gossip    *gossip.Gossip
	state     *fsm.State
	store     *storage.Store
	logCache  *logstore.Cache // in front of store
	machine   *storage.Machine
	transport *transport.Raft
	raft      *raft.Raft
	// raftReady is closed once raft is set. Raft's goroutines start before that,
	// so a callback that they may run early must check it.
	raftReady chan struct{}

	// identityMu is held to change identity, which may be read without it.
	identityMu sync.Mutex
	identity   atomic.Pointer[datadir.Identity]
	// viewMu is held to change view, which may be read without it.
	viewMu sync.Mutex
	view   atomic.Pointer[publishedView]
	// health is never nil, and only watchHealth changes it.
	health atomic.Pointer[Health]

	// Leadership. See leadership.go.
	begunTerm atomic.Uint64 // the term of this node's newest Begin command
	monitor   leaderMonitor
	followers followerTracker

	// Writes. See apply.go.
	writeSlots chan struct{} // a semaphore with maxWrites slots
	writes     writeGate

	// Membership. See reconciler.go and membership.go.
	addresses transport.Addresses
	peerRuns  peerRuns
	// membershipLock is a mutex whose wait can be cancelled. It is held from the
	// check of a change of members until the change is made.
	membershipLock chan struct{}
	// caughtUp is set once this run has led, or has had all that a leader had applied.
	caughtUp atomic.Bool
	// removed is set while the leader does not list a node that it had admitted.
	removed atomic.Bool

	// Each signal wakes one worker.
	wakeLeadership, wakeHeartbeat, wakeProbe, wakeElection, wakeReconciler, wakeSnapshot signal

	// ctx ends when the node closes, and that stops the workers.
	ctx       context.Context
	cancel    context.CancelFunc
	workers   sync.WaitGroup
	failed    chan error
	closeOnce sync.Once
	closeErr  error
}

// Open starts a node, without waiting for its peers or for a leader. It converts
// a data folder of an earlier release, which that release then refuses to open.
func Open(cfg Config) (*Node, error) {
	n := newNode(cfg.withDefaults())
	for _, step := range []func() error{n.cfg.validate, n.openDataDir, n.listen, n.openStore, n.startRaft, n.checkNoVote, n.bootstrapOffline} {
		if err := step(); err != nil {
			_ = n.stop(false)
			return nil, err
		}
	}
	n.refreshView()
	n.startWorkers()
	// The only voter need not wait for an election timeout.
	if voters := membership.Voters(n.members()); len(voters) == 1 && voters[0].ID == n.id {
		n.campaign()
	}
	return n, nil
}

func newNode(cfg Config) *Node {
	n := &Node{
		cfg: cfg, log: cfg.Logger, runID: datadir.NewID(), listener: cfg.PeerListener, state: fsm.New(),
		dns:       dnscache.New(dnscache.Network{Lookup: cfg.tuning.lookup, Dial: cfg.tuning.dial}),
		raftReady: make(chan struct{}), failed: make(chan error, 1),
		writeSlots: make(chan struct{}, maxWrites), membershipLock: make(chan struct{}, 1),
		wakeLeadership: newSignal(), wakeHeartbeat: newSignal(), wakeProbe: newSignal(),
		wakeElection: newSignal(), wakeReconciler: newSignal(), wakeSnapshot: newSignal(),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.health.Store(&Health{})
	return n
}

// openDataDir locks the data folder, migrates it, and reads or creates its identity.
func (n *Node) openDataDir() (err error) {
	n.dir, err = datadir.Lock(n.cfg.DataDir)
	if err != nil {
		return err
	}
	id, err := n.dir.ReadIdentity()
	if err != nil {
		return err
	}
	if err := n.cfg.checkOwner(id); err != nil {
		return err
	}
	if err := n.dir.Migrate(id, n.log); err != nil {
		return err
	}
	if id.Name == "" {
		id.Name, id.ID = n.cfg.Name, cmp.Or(id.ID, datadir.NewID())
		if err := n.dir.WriteIdentity(id); err != nil {
			return err
		}
	}
	n.identity.Store(&id)
	n.id = membership.NewID(id.Name, id.ID)
	return nil
}

// listen sets up the peer port and gossip. It binds their ports only if there is
// a cluster key to protect them.
func (n *Node) listen() (err error) {
	n.keys, err = transport.NewKeyring(n.cfg.ClusterKey, n.cfg.ClusterKeyPrevious)
	if err != nil {
		return err
	}
	n.port = transport.NewPort(n.ctx, transport.Config{
		Self: n.id, RunID: n.runID, ClusterID: n.clusterID, Keys: n.keys, Addresses: &n.addresses,
		DNS: n.dns, Logger: n.log,
	})
	n.gossip = gossip.New(gossip.Config{
		Self: n.id, RunID: n.runID, Profile: gossip.Profile{Address: n.cfg.ClientAddress, Version: n.cfg.Version, NonVoter: n.cfg.NonVoter},
		OnChange: n.wakeLeadership.raise, Logger: n.log,
	})
	if n.cfg.ClusterKey == "" {
		if n.listener != nil {
			n.listener.Close()
			n.listener = nil
		}
		return nil
	}

	if n.listener == nil {
		n.listener, err = net.Listen("tcp", cmp.Or(n.cfg.PeerListen, ":7421"))
		if err != nil {
			return fmt.Errorf("Config.PeerListen: %w", err)
		}
	}
	bound, ok := n.listener.Addr().(*net.TCPAddr)
	if !ok {
		return configErrorf("PeerListener", "the peer listener is not TCP")
	}
	n.addresses.Advertised, n.addresses.Listening = n.cfg.PeerAdvertise, bound
	address := cmp.Or(n.cfg.GossipListen, net.JoinHostPort(bound.IP.String(), "0"))
	if err := n.gossip.Listen(address, gossip.Network{Dial: n.cfg.tuning.dial, WrapPackets: n.cfg.tuning.wrapPackets}); err != nil {
		return fmt.Errorf("Config.GossipListen: %w", err)
	}
	return nil
}

func (n *Node) startWorkers() {
	n.workers.Go(n.transport.Receive)
	n.workers.Go(n.watchLeadership)
	n.workers.Go(n.sendHeartbeats)
	n.workers.Go(n.countSilence)
	n.workers.Go(n.probeLeader)
	n.workers.Go(n.triggerElections)
	n.workers.Go(n.watchLevel)
	n.workers.Go(n.watchHealth)
	n.workers.Go(n.watchFreeSpace)
	n.workers.Go(n.compactLog)
	n.workers.Go(n.gossipLoad)
	if n.listener != nil {
		n.workers.Go(func() { n.port.Serve(n.listener, n.handlePeer) })
		n.workers.Go(n.reconcileMembership)
		n.workers.Go(n.dropAbsentNonVoters)
	}
}

// State returns this node's copy of the replicated state.
func (n *Node) State() *fsm.State { return n.state }

// StoreError returns why this node's disk takes no writes, or "".
func (n *Node) StoreError() string { return n.store.WriteError() }

// DiskSize returns the size in bytes of the file system that has the data folder.
func (n *Node) DiskSize() (uint64, error) {
	size, _, err := datadir.DiskSpace(n.dir.Path)
	return size, err
}

// Failed yields an error if the node has closed itself because it cannot go
// on, as after a command from a newer release.
func (n *Node) Failed() <-chan error { return n.failed }

// fail closes the node in the background, since Close may wait for the caller.
func (n *Node) fail(err error) {
	select {
	case n.failed <- err:
		n.log.Error("this node cannot go on", "error", err)
		go n.Close()
	default:
	}
}

// Close stops the node, which stays a member if it is a voter. It does not hand leadership over:
// call Transfer first for that.
func (n *Node) Close() error { return n.stop(true) }

// stop releases whatever Open has acquired so far. A graceful stop lets the
// writes under way finish, and tells the other nodes that this one has left.
func (n *Node) stop(graceful bool) error {
	n.closeOnce.Do(func() {
		// Raft never answers the futures that it holds when it shuts down, so no
		// new write may start. The gate stays closed for good.
		n.writes.pause()
		if graceful {
			ctx, cancel := context.WithTimeout(n.ctx, 2*raftTimeout)
			_ = n.waitUntil(ctx, n.writes.idle)
			cancel()
		}
		if n.listener != nil {
			n.listener.Close()
		}
		n.cancel()
		n.dns.Close()
		if n.gossip != nil {
			n.gossip.Stop(graceful)
		}
		if n.raft != nil {
			n.closeErr = n.raft.Shutdown().Error()
			n.refreshView()
		} else if n.transport != nil {
			n.transport.Close()
		}
		n.workers.Wait()
		if n.store != nil {
			n.closeErr = errors.Join(n.closeErr, n.store.Close())
		}
		if n.dir != nil {
			n.closeErr = errors.Join(n.closeErr, n.dir.Close())
		}
	})
	return n.closeErr
}
