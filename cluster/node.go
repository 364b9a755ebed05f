// Package cluster replicates an fsm.State with Raft, and tells which nodes are
// alive by gossip. It founds and joins clusters, fails over, changes membership,
// relays client streams to the leader, and backs up and restores.
//
// It knows nothing of calls or of the wire protocol. See docs/cluster.md.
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
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/logstore"
	"github.com/soe-router/soe/fsm"
)

var (
	// ErrNotLeader means that nothing was done, because this node does not lead.
	ErrNotLeader = errors.New("this node is not the leader")
	// ErrNoLeader means that no other node is known to lead.
	ErrNoLeader = errors.New("no leader is known")
	// ErrAlone means that no other voter could take over. It is an *fsm.Error.
	ErrAlone error = refusal(fsm.CodeConflict, "no other voter is alive to take over")

	// ErrLocked is the cause when another process uses the data folder.
	ErrLocked = datadir.ErrLocked
	// ErrDamaged is the cause when a data folder or a backup cannot be trusted.
	ErrDamaged = fsm.ErrDamaged

	errClosed = errors.New("the node is closed")
)

// A Node is one member of a cluster. Its methods are safe for concurrent use.
type Node struct {
	// These are set by Open and never change.
	cfg       Config
	log       *slog.Logger
	id        raft.ServerID
	boot      string
	keys      keyring
	folder    *datadir.Dir
	listener  net.Listener // nil without a cluster key
	store     *store
	logs      *logstore.Cache // the store behind a cache
	snapshots *outgoing
	machine   *machine
	transport *transport
	raft      *raft.Raft
	// started is closed once raft is set, which is after Raft's goroutines start.
	started chan struct{}

	// These have locks of their own.
	addresses addressBook
	contact   contact
	followers followers
	gossip    gossip
	writes    gate
	joining   sync.Map // gossip addresses

	identityMu sync.Mutex // held to change identity
	identity   atomic.Pointer[datadir.Identity]
	viewMu     sync.Mutex // held to change view
	view       atomic.Pointer[published]
	// begun is the term of this node's newest Begin.
	begun             atomic.Uint64
	caughtUp, removed atomic.Bool

	// Semaphores.
	writeSlots, relayDials, membersLock chan struct{}
	// Each of these wakes one of the workers.
	beginNow, heartbeatNow, probeNow, takeOverNow, surveyNow, snapshotNow signal

	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	failed   chan error
	closing  sync.Once
	closeErr error
}

// Open starts a node, without waiting for its peers or for a leader.
func Open(cfg Config) (_ *Node, err error) {
	n := &Node{
		boot: datadir.NewID(), listener: cfg.PeerListener, started: make(chan struct{}), failed: make(chan error, 1),
		writeSlots: make(chan struct{}, maxWrites), relayDials: make(chan struct{}, maxRelayDials), membersLock: make(chan struct{}, 1),
		beginNow: newSignal(), heartbeatNow: newSignal(), probeNow: newSignal(), takeOverNow: newSignal(), surveyNow: newSignal(), snapshotNow: newSignal(),
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			_ = n.stop(false)
		}
	}()
	if n.cfg, err = cfg.withDefaults(); err != nil {
		return nil, err
	}
	n.log = n.cfg.Logger
	n.gossip.changed = n.beginNow.raise
	n.gossip.self.Store(&profile{Address: n.cfg.ClientAddress, Version: n.cfg.Version})
	for _, step := range []func() error{n.openFolder, n.listen, n.startRaft, n.resume} {
		if err := step(); err != nil {
			return nil, err
		}
	}

	n.refresh()
	for _, worker := range []func(){n.transport.receive, n.begin, n.sendHeartbeats, n.countSilence, n.probeLeader, n.takeOver, n.gossipLoad, n.compact} {
		n.workers.Go(worker)
	}
	if n.listener != nil {
		n.workers.Go(n.servePeers)
		n.workers.Go(n.survey)
	}
	if all := voters(n.members()); len(all) == 1 && all[0].ID == n.id {
		n.transport.campaign()
	}
	return n, nil
}

func lockFolder(path string) (*datadir.Dir, error) {
	dir, err := datadir.Lock(path)
	if errors.Is(err, ErrLocked) {
		err = fmt.Errorf("%w; stop that node, or choose another --data-dir", err)
	}
	return dir, err
}

func (n *Node) openFolder() (err error) {
	if n.folder, err = lockFolder(n.cfg.DataDir); err != nil {
		return err
	}
	id, err := n.folder.ReadIdentity()
	if err != nil {
		return err
	}
	// A node on its own may be renamed, as it is when its host is.
	if id.Name != "" && id.Name != n.cfg.Name && n.cfg.Key != "" {
		return fmt.Errorf("data folder %s belongs to node %q, not %q; set --name %s, or choose another --data-dir", n.cfg.DataDir, id.Name, n.cfg.Name, id.Name)
	}
	if err := n.folder.Migrate(id, n.log); err != nil {
		return err
	}
	if id.Name == "" {
		id.Name, id.ID = n.cfg.Name, cmp.Or(id.ID, datadir.NewID())
		if err := n.folder.WriteIdentity(id); err != nil {
			return err
		}
	}
	n.identity.Store(&id)
	n.id = memberID(id.Name, id.ID)
	return nil
}

func (n *Node) listen() (err error) {
	if n.cfg.Key == "" {
		if n.listener != nil {
			n.listener.Close()
			n.listener = nil
		}
		return nil
	}
	if n.keys, err = newKeyring(n.cfg.Key, n.cfg.PreviousKey); err != nil {
		return err
	}
	if n.listener == nil {
		if n.listener, err = net.Listen("tcp", cmp.Or(n.cfg.PeerListen, ":7421")); err != nil {
			return fmt.Errorf("--peer-listen: %w", err)
		}
	}
	bound, ok := n.listener.Addr().(*net.TCPAddr)
	if !ok {
		return errors.New("the peer listener is not TCP")
	}
	n.addresses.advertised, n.addresses.listening = n.cfg.PeerAdvertise, bound
	if n.gossip.port, err = listenGossip(cmp.Or(n.cfg.GossipListen, net.JoinHostPort(bound.IP.String(), "0")), n.cfg.tuning); err != nil {
		return fmt.Errorf("--gossip-listen: %w", err)
	}
	return nil
}

func (n *Node) startRaft() (err error) {
	n.machine = &machine{state: fsm.New(), fail: n.fail}
	var snapshotIndex uint64
	n.store, snapshotIndex, err = openStore(n.folder, *n.identity.Load(), n.machine.state, storeOptions{n.ctx, n.log, n.cfg.tuning.beforeWrite, n.failDamaged})
	if err != nil {
		return err
	}
	if snapshotIndex, err = n.plantSeed(snapshotIndex); err != nil {
		return err
	}
	n.machine.store = n.store
	n.machine.noteApplied()
	n.logs = logstore.NewCache(n.store, logstore.Growth{Notify: n.snapshotNow.raise, Every: snapshotBytes, Initial: n.store.replayed})
	n.snapshots = &outgoing{SnapshotStore: n.store.snapshots, mail: n.store.mail}

	config := raft.DefaultConfig()
	config.LocalID, config.Logger = n.id, raftLogger(n.log)
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = raftTimeout, raftTimeout, raftTimeout
	config.CommitTimeout = 20 * time.Millisecond
	config.MaxAppendEntries, config.BatchApplyCh = 256, true
	config.SnapshotInterval = n.cfg.tuning.compactEvery
	config.SnapshotThreshold, config.TrailingLogs = n.cfg.tuning.logEntries, n.cfg.tuning.logEntries
	config.NoSnapshotRestoreOnStart, config.ShutdownOnRemove, config.NoLegacyTelemetry = true, false, true

	n.transport = newTransport(n, snapshotIndex)
	if n.raft, err = raft.NewRaft(config, n.machine, n.logs, n.store, n.snapshots, n.transport); err != nil {
		return n.folder.Unusable(err)
	}
	close(n.started)
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.RaftState); ok {
			n.beginNow.raise()
		}
		return false
	}))
	return nil
}

// resume handles the starts that need no peer.
func (n *Node) resume() error {
	members := n.members()
	switch {
	case n.cfg.Key == "" && len(members) > 1, n.cfg.Key == "" && n.clusterID() != "" && !isVoter(members, n.id):
		return fmt.Errorf("data folder %s belongs to a cluster of several nodes; set --cluster-key, or run `soe recover` to go on alone", n.cfg.DataDir)
	case n.clusterID() != "":
		return nil
	case len(members) > 0:
		// The node stopped halfway through founding, before it told anyone.
		return n.enter(datadir.NewID())
	case len(n.cfg.Peers) == 0:
		return n.bootstrap([]raft.Server{n.server()})
	}
	return nil
}

// bootstrap founds a cluster, or finishes an attempt that failed halfway.
func (n *Node) bootstrap(founders []raft.Server) error {
	if err := n.writeFounders(founders); err != nil {
		return fmt.Errorf("found the cluster: %w", err)
	}
	return n.enter(datadir.NewID())
}

func (n *Node) writeFounders(founders []raft.Server) error {
	// While this is held no cluster can claim the node, so it has promised nothing.
	n.identityMu.Lock()
	defer n.identityMu.Unlock()
	if n.clusterID() != "" {
		return errors.New("this node has entered another meanwhile")
	}
	if n.raft.LastIndex() > 0 {
		return nil
	}
	// Raft writes the term before the entry, and refuses a store that has a term.
	if err := n.store.SetUint64([]byte(logstore.KeyTerm), 0); err != nil {
		return err
	}
	return n.raft.BootstrapCluster(raft.Configuration{Servers: founders}).Error()
}

// enter records the cluster's id, unless the node has one.
func (n *Node) enter(cluster string) error {
	n.identityMu.Lock()
	defer n.identityMu.Unlock()
	id := *n.identity.Load()
	if id.Cluster != "" {
		return nil
	}
	id.Cluster = cluster
	if err := n.folder.WriteIdentity(id); err != nil {
		return fmt.Errorf("record the cluster's id: %w", err)
	}
	n.identity.Store(&id)
	n.log.Info("entered a cluster", "cluster", cluster)
	return nil
}

func (n *Node) clusterID() string { return n.identity.Load().Cluster }

func (n *Node) server() raft.Server {
	address, _ := n.addresses.own()
	return newServer(n.id, address)
}

// State returns this node's copy of the replicated state.
func (n *Node) State() *fsm.State { return n.machine.state }

// StoreError is why this node's last write to disk failed, or "".
func (n *Node) StoreError() string { return n.store.problem() }

// Failed yields an error if the node has closed itself because it cannot go
// on, as after a command from a newer release.
func (n *Node) Failed() <-chan error { return n.failed }

func (n *Node) fail(err error) {
	select {
	case n.failed <- err:
		n.log.Error("this node cannot go on", "error", err)
		go n.Close()
	default:
	}
}

// failDamaged leaves an error during Open to Open.
func (n *Node) failDamaged(err error) {
	select {
	case <-n.started:
		n.fail(n.folder.Unusable(err))
	default:
	}
}

// Close stops the node, which stays a member. It does not hand leadership over
// first: Transfer does.
func (n *Node) Close() error { return n.stop(true) }

func (n *Node) stop(gracefully bool) error {
	n.closing.Do(func() {
		// Raft never answers the futures that it holds when it shuts down.
		n.writes.hold()
		if gracefully {
			ctx, cancel := context.WithTimeout(n.ctx, 2*raftTimeout)
			_ = n.until(ctx, n.writes.idle)
			cancel()
		}
		if n.listener != nil {
			n.listener.Close()
		}
		n.cancel()
		n.gossip.stop(gossipName(n.id, n.boot), gracefully)
		if n.raft != nil {
			n.closeErr = n.raft.Shutdown().Error()
			n.refresh()
		} else if n.transport != nil {
			n.transport.Close()
		}
		n.workers.Wait()
		if n.store != nil {
			n.closeErr = errors.Join(n.closeErr, n.store.Close())
		}
		if n.folder != nil {
			n.closeErr = errors.Join(n.closeErr, n.folder.Close())
		}
	})
	return n.closeErr
}
