// Package gossip tells which of a cluster's members are alive, and spreads each
// one's client address, version and load. It runs hashicorp/memberlist on the
// gossip port. It only informs: membership is Raft's to change.
//
// A node calls Listen when it opens. It calls Start later, once it knows its
// cluster's id, from which the encryption keys are derived.
package gossip

import (
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/raft"
)

// Config describes the node that gossips.
type Config struct {
	Self raft.ServerID
	// RunID changes each time that the node starts.
	RunID   string
	Profile Profile
	// OnChange is called when something new is known of a member. It must
	// neither block nor call the Gossip.
	OnChange func()
	Logger   *slog.Logger
}

// A Gossip is one node's part in its cluster's gossip.
type Gossip struct {
	name    string // this run's
	log     *slog.Logger
	port    *port // nil unless Listen has succeeded
	profile atomic.Pointer[Profile]
	runs    runTable
	// joining has the addresses for which a Rejoin is under way, as keys.
	joining sync.Map

	// lifecycleMu is held by Start and Stop, and guards stopped. Memberlist's
	// callbacks never take it, because Start causes them.
	lifecycleMu sync.Mutex
	stopped     bool
	// running is nil until Start has succeeded.
	running atomic.Pointer[running]
}

// running is what Start creates.
type running struct {
	list    *memberlist.Memberlist
	keyring *memberlist.Keyring
	address string // at which the others reach the gossip port
}

// New returns a Gossip that neither listens nor gossips yet.
func New(cfg Config) *Gossip {
	g := &Gossip{name: runName(cfg.Self, cfg.RunID), log: cfg.Logger, runs: runTable{onChange: cfg.OnChange}}
	g.profile.Store(&cfg.Profile)
	return g
}

// Listen binds the gossip port for TCP and UDP. Call it before any other method.
func (g *Gossip) Listen(address string, network Network) (err error) {
	g.port, err = listen(address, network)
	return err
}

// BoundIP returns the IP that the port is bound to, or nil if it is closed.
func (g *Gossip) BoundIP() net.IP {
	if g.port == nil {
		return nil
	}
	return g.port.bound().IP
}

// Start begins to gossip within a cluster, as reachable at ip. It sends under the
// first key and accepts all. It does nothing after an earlier Start or a Stop.
func (g *Gossip) Start(cluster string, ip net.IP, keys [][]byte) {
	g.lifecycleMu.Lock()
	defer g.lifecycleMu.Unlock()
	if g.stopped || g.Started() {
		return
	}
	keyring, _ := memberlist.NewKeyring(keys, keys[0]) // It fails only for a key of the wrong size.

	config := memberlist.DefaultLANConfig()
	config.Name, config.Label, config.Keyring = g.name, cluster, keyring
	config.Transport, config.AdvertiseAddr = g.port, ip.String()
	config.Delegate, config.Events = delegate{g}, &g.runs
	// Memberlist calls every missed probe an error, so its lines go to the debug level.
	config.Logger = slog.NewLogLogger(g.log.With("library", "memberlist").Handler(), slog.LevelDebug)
	// A cluster is small, so it can afford to notice a death in a second or two.
	config.ProbeInterval, config.ProbeTimeout = 300*time.Millisecond, 150*time.Millisecond
	config.SuspicionMult, config.SuspicionMaxTimeoutMult, config.AwarenessMaxMultiplier = 3, 2, 4
	config.GossipInterval, config.TCPTimeout, config.DeadNodeReclaimTime = 50*time.Millisecond, 2*time.Second, time.Second
	config.EnableCompression = false
	list, err := memberlist.Create(config)
	if err != nil {
		g.stopped = true
		g.log.Error("cannot start gossip", "error", err)
		return
	}
	g.port.serve()
	self := memberlist.Node{Addr: ip, Port: uint16(g.port.bound().Port)}
	g.running.Store(&running{list: list, keyring: keyring, address: self.Address()})
}

// Started reports whether Start has succeeded. UseKey, Join and Rejoin need that.
func (g *Gossip) Started() bool { return g.running.Load() != nil }

// Address returns where the others reach the gossip port, or "" before Start.
func (g *Gossip) Address() string {
	if r := g.running.Load(); r != nil {
		return r.address
	}
	return ""
}

// UseKey chooses which of the keys that Start was given encrypts what is sent.
func (g *Gossip) UseKey(key []byte) {
	_ = g.running.Load().keyring.UseKey(key) // It fails only for another key.
}

// Join exchanges state with the node whose gossip port is at address.
func (g *Gossip) Join(address string) error {
	_, err := g.running.Load().list.Join([]string{address})
	return err
}

// Rejoin joins a run of a member, unless gossip has it as alive. Memberlist needs
// that to heal after a partition. It does not wait, so that a blocked gossip port
// cannot hold up the caller. Stop interrupts the attempt.
func (g *Gossip) Rejoin(id raft.ServerID, runID, address string) {
	name := runName(id, runID)
	if slices.ContainsFunc(g.runs.alive(), func(a memberlist.Address) bool { return a.Name == name }) {
		return
	}
	_, underWay := g.joining.LoadOrStore(address, nil)
	if underWay {
		return
	}
	go func() {
		defer g.joining.Delete(address)
		_ = g.Join(address) // Memberlist logs a failure, and the caller tries again.
	}()
}

// Member returns another member's profile and its state: Alive, Left or Failed.
func (g *Gossip) Member(id raft.ServerID) (Profile, string) { return g.runs.describe(id) }

// Profile returns this node's own profile.
func (g *Gossip) Profile() Profile { return *g.profile.Load() }

// SetProfile replaces this node's profile. Only one goroutine may call it.
func (g *Gossip) SetProfile(profile Profile) {
	if profile == g.Profile() {
		return
	}
	g.profile.Store(&profile)
	if r := g.running.Load(); r != nil {
		_ = r.list.UpdateNode(time.Millisecond) // The update spreads even after this timeout.
	}
}

// Stop closes the port. With announce, the others see this node as Left.
func (g *Gossip) Stop(announce bool) {
	g.lifecycleMu.Lock()
	defer g.lifecycleMu.Unlock()
	g.stopped = true
	r := g.running.Load()
	if r == nil {
		if g.port != nil {
			_ = g.port.Shutdown()
		}
		return
	}
	// Memberlist's own Leave reads its nodes outside its lock, and its events do
	// not tell a node that left from one that failed. So this sends a message.
	for _, peer := range g.runs.alive() {
		if announce && peer.Name != g.name {
			_ = r.list.SendToAddress(peer, []byte(g.name))
		}
	}
	_ = r.list.Shutdown()
}

// A delegate is a Gossip as a memberlist.Delegate.
type delegate struct{ g *Gossip }

// NotifyMsg takes the only kind of message, which is the name of a run that left.
func (d delegate) NotifyMsg(name []byte) {
	d.g.runs.update(string(name), func(r *run) { r.state = Left })
}

func (d delegate) NodeMeta(int) []byte           { return d.g.Profile().encode() }
func (delegate) GetBroadcasts(int, int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
