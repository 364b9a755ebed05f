package cluster

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/raft"
)

// A profile is what a node gossips about itself.
type profile struct {
	Address string `json:"address"`
	Version string `json:"version"`
	Load    int    `json:"load"`
}

// encode gives Load(4) Address 0 Version, which always fits memberlist's 512 bytes.
func (p profile) encode() []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(p.Load)), p.Address+"\x00"+p.Version...)
}

func decodeProfile(data []byte) (p profile) {
	if len(data) >= 4 {
		// Fields after the version are a later release's.
		fields := append(strings.Split(string(data[4:]), "\x00"), "")
		p = profile{fields[0], fields[1], int(int32(binary.BigEndian.Uint32(data)))}
	}
	return p
}

// gossipName differs for each run of a member, so that memberlist never takes
// a node on a new address for an impostor.
func gossipName(id raft.ServerID, boot string) string { return string(id) + "#" + boot }

// gossip tells which members are alive. It changes no membership.
type gossip struct {
	port    *gossipPort // nil without a cluster key
	self    atomic.Pointer[profile]
	changed func()

	// startMu is never taken in memberlist's callbacks.
	startMu sync.Mutex
	list    atomic.Pointer[memberlist.Memberlist]
	keyring *memberlist.Keyring
	listens atomic.Pointer[string]
	stopped bool

	mu sync.Mutex
	// runs has the most recently joined last.
	runs []*run
}

// A run is one start of a member.
type run struct {
	name    string
	address string
	id      raft.ServerID
	profile profile
	state   string
}

func (g *gossip) own() profile { return *g.self.Load() }

func (g *gossip) address() string {
	if address := g.listens.Load(); address != nil {
		return *address
	}
	return ""
}

// of describes a member by its newest live run, or else its newest.
func (g *gossip) of(id raft.ServerID) (p profile, state string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	state = GossipFailed
	for _, r := range g.runs {
		if r.id == id && (r.state == GossipAlive || state != GossipAlive) {
			p, state = r.profile, r.state
		}
	}
	return p, state
}

func (g *gossip) alive(name string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.runs, func(r *run) bool { return r.name == name && r.state == GossipAlive })
}

func (g *gossip) update(name string, change func(*run)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.runs {
		if r.name == name {
			change(r)
		}
	}
	g.changed()
}

func (g *gossip) NotifyJoin(node *memberlist.Node) {
	id, _, _ := strings.Cut(node.Name, "#")
	joined := &run{node.Name, node.Address(), raft.ServerID(id), decodeProfile(node.Meta), GossipAlive}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.runs = append(slices.DeleteFunc(g.runs, func(r *run) bool {
		return r.name == joined.name || nameOf(r.id) == nameOf(joined.id) && r.state != GossipAlive
	}), joined)
	g.changed()
}

func (g *gossip) NotifyUpdate(node *memberlist.Node) {
	g.update(node.Name, func(r *run) { r.profile = decodeProfile(node.Meta) })
}

func (g *gossip) NotifyLeave(node *memberlist.Node) {
	g.update(node.Name, func(r *run) {
		if r.state == GossipAlive {
			r.state = GossipFailed
		}
	})
}

// NotifyMsg takes a goodbye, which is a gossip name. Memberlist itself does not
// tell its user whether a node left or failed.
func (g *gossip) NotifyMsg(name []byte) {
	g.update(string(name), func(r *run) { r.state = GossipLeft })
}

func (g *gossip) NodeMeta(int) []byte           { return g.own().encode() }
func (*gossip) GetBroadcasts(int, int) [][]byte { return nil }
func (*gossip) LocalState(bool) []byte          { return nil }
func (*gossip) MergeRemoteState([]byte, bool)   {}

// startGossip is called once the node has met another of its cluster, since it
// then knows the cluster's id and an IP of its own that peers can reach.
func (n *Node) startGossip() {
	g := &n.gossip
	if g.list.Load() != nil {
		return
	}
	g.startMu.Lock()
	defer g.startMu.Unlock()
	ip, cluster := n.addresses.ownIP(), n.clusterID()
	if bound := g.port.bound().IP; !bound.IsUnspecified() {
		ip = bound
	}
	if g.stopped || g.list.Load() != nil || ip == nil {
		return
	}
	var keys [][]byte
	for _, key := range n.keys {
		keys = append(keys, key.gossipKey(cluster))
	}
	g.keyring, _ = memberlist.NewKeyring(keys, keys[0]) // fails only for a key of the wrong size

	config := memberlist.DefaultLANConfig()
	config.Name, config.Label, config.Keyring = gossipName(n.id, n.boot), cluster, g.keyring
	config.Transport, config.AdvertiseAddr = g.port, ip.String()
	config.Delegate, config.Events, config.Logger = g, g, gossipLogger(n.log)
	config.ProbeInterval, config.ProbeTimeout = 300*time.Millisecond, 150*time.Millisecond
	config.SuspicionMult, config.SuspicionMaxTimeoutMult, config.AwarenessMaxMultiplier = 3, 2, 4
	config.GossipInterval, config.TCPTimeout, config.DeadNodeReclaimTime = 50*time.Millisecond, 2*time.Second, time.Second
	config.EnableCompression = false
	list, err := memberlist.Create(config)
	if err != nil {
		g.stopped = true
		n.log.Error("cannot start gossip", "error", err)
		return
	}
	g.port.serve()
	g.list.Store(list)
	g.listens.Store(new((&memberlist.Node{Addr: ip, Port: uint16(g.port.bound().Port)}).Address()))
}

// healGossip joins the peers that answer but are not alive in gossip, which by
// itself never mends a partition.
func (n *Node) healGossip(peers []answer) {
	if len(peers) == 0 {
		return
	}
	n.startGossip()
	g := &n.gossip
	list := g.list.Load()
	if list == nil {
		return
	}

	// Gossip is sent under one key. During a rotation that is the previous one,
	// for as long as more peers have it than have the new.
	best, most := n.keys[0], 0
	for _, key := range n.keys {
		holders := 0
		for _, peer := range peers {
			if slices.Contains(peer.Keys, key.protocol) {
				holders++
			}
		}
		if holders > most {
			best, most = key, holders
		}
	}
	_ = g.keyring.UseKey(best.gossipKey(n.clusterID())) // fails only for a key that is not on the ring

	for _, peer := range peers {
		if peer.Gossip == "" || g.alive(gossipName(peer.ID, peer.Boot)) {
			continue
		}
		// A gossip port that is blocked must not hold up the rest of a survey.
		if _, joining := n.joining.LoadOrStore(peer.Gossip, nil); !joining {
			go func() {
				defer n.joining.Delete(peer.Gossip)
				_, _ = list.Join([]string{peer.Gossip}) // logged by memberlist, and tried again
			}()
		}
	}
}

func (n *Node) gossipLoad() {
	for sleep(n.ctx, time.Second) {
		p := n.gossip.own()
		if load := n.cfg.Load(); load != p.Load {
			p.Load = load
			n.gossip.self.Store(&p)
			if list := n.gossip.list.Load(); list != nil {
				_ = list.UpdateNode(time.Millisecond) // It spreads without being waited for.
			}
		}
	}
}

func (g *gossip) stop(name string, sayGoodbye bool) {
	g.startMu.Lock()
	defer g.startMu.Unlock()
	g.stopped = true
	list := g.list.Load()
	if list == nil {
		if g.port != nil {
			_ = g.port.Shutdown()
		}
		return
	}
	if sayGoodbye {
		// Memberlist's Members and Leave read its nodes outside its lock.
		for _, peer := range g.peers(name) {
			_ = list.SendToAddress(peer, []byte(name))
		}
	}
	_ = list.Shutdown()
}

func (g *gossip) peers(self string) (peers []memberlist.Address) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, r := range g.runs {
		if r.name != self && r.state == GossipAlive {
			peers = append(peers, memberlist.Address{Addr: r.address, Name: r.name})
		}
	}
	return peers
}
