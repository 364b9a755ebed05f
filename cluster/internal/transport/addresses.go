package transport

import (
	"cmp"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
)

// Addresses knows where the peer ports of this node and the others can be
// dialled. Set its exported fields before its first use.
type Addresses struct {
	// Advertised is this node's address from the configuration, if it has one.
	Advertised string
	// Listening is where the peer port is bound, or nil if it is closed.
	Listening *net.TCPAddr

	// mu guards the fields below.
	mu sync.Mutex
	// discovered is an address that has been seen to lead to this node.
	discovered string
	// presumed is the configured peer address at which Raft lists this node. It
	// counts until another is discovered.
	presumed string
	// localIP is this node's end of a connection with a peer.
	localIP net.IP
	// moved has the members that answered elsewhere than Raft lists them. That
	// lets a cluster elect a leader, which then corrects the list.
	moved map[raft.ServerID]string
	// announced has the address that each peer gave in its last request.
	announced map[raft.ServerID]string
}

// Own returns this node's peer address, and whether it is more than a guess.
func (a *Addresses) Own() (address string, certain bool) {
	if a.Listening == nil {
		return "", false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if address := cmp.Or(a.Advertised, a.discovered, a.presumed, a.bound()); address != "" {
		return address, true
	}
	host, _ := os.Hostname()
	return net.JoinHostPort(cmp.Or(host, "localhost"), strconv.Itoa(a.Listening.Port)), false
}

// bound returns the address of the open peer port, or "" if that listens on every
// IP and the node has met no peer. The caller holds mu.
func (a *Addresses) bound() string {
	switch {
	case !a.Listening.IP.IsUnspecified():
		return a.Listening.String()
	case a.localIP != nil:
		return net.JoinHostPort(a.localIP.String(), strconv.Itoa(a.Listening.Port))
	}
	return ""
}

// Announcement returns the address that this node gives in its requests, for the
// peers that cannot reach it where it is listed. It is Own without the presumed
// address, which is the listed one. It is "" if the node knows none.
func (a *Addresses) Announcement() string {
	if a.Listening == nil {
		return ""
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.Advertised, a.discovered, a.bound())
}

// OwnIP returns an IP at which peers reach this node, or nil before it has met
// one. An advertised name is not resolved, because after a move it may still
// give the old IP.
func (a *Addresses) OwnIP() net.IP {
	host, _, _ := net.SplitHostPort(a.Advertised)
	if ip := net.ParseIP(host); ip != nil {
		return ip
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.localIP
}

// ObserveLocal takes this node's end of a connection with a peer. The first IP
// is kept, unless it is a loopback address and this one is not.
func (a *Addresses) ObserveLocal(local net.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if tcp, ok := local.(*net.TCPAddr); ok && (a.localIP == nil || a.localIP.IsLoopback() && !tcp.IP.IsLoopback()) {
		a.localIP = tcp.IP
	}
}

// SetDiscovered records an address that has been seen to lead to this node.
func (a *Addresses) SetDiscovered(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.discovered = address
}

// SetPresumed records the configured peer address at which Raft lists this node.
func (a *Addresses) SetPresumed(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.presumed = address
}

// IsPresumed reports whether Own returns the address from SetPresumed.
func (a *Addresses) IsPresumed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.presumed != "" && a.Advertised == "" && a.discovered == ""
}

// recordAnnouncement takes the address that a peer gave in a request.
func (a *Addresses) recordAnnouncement(peer raft.ServerID, address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Forgetting all bounds the map. A peer that has moved keeps announcing itself.
	if a.announced == nil || len(a.announced) > 4*membership.Max {
		a.announced = map[raft.ServerID]string{}
	}
	a.announced[peer] = address
}

// Announced returns the addresses that members have announced, where those are
// not the listed ones.
func (a *Addresses) Announced(members []raft.Server) (addresses []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range members {
		if address := a.announced[m.ID]; address != "" && address != membership.HostPort(m) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Of returns where to dial a member.
func (a *Addresses) Of(member raft.Server) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.moved[member.ID], membership.HostPort(member))
}

// SetMoved replaces the addresses that Of prefers to those in Raft's list.
func (a *Addresses) SetMoved(moved map[raft.ServerID]string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.moved = moved
}

// Moved returns what SetMoved was last given. It is shared, so do not change it.
func (a *Addresses) Moved() map[raft.ServerID]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.moved
}
