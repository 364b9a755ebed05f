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
	// discovered is the configured peer address that leads to this node.
	discovered string
	// localIP is this node's end of a connection with a peer.
	localIP net.IP
	// moved has the members that answered elsewhere than Raft lists them. That
	// lets a cluster elect a leader, which then corrects the list.
	moved map[raft.ServerID]string
}

// Own returns this node's peer address, and whether it is more than a guess.
func (a *Addresses) Own() (address string, certain bool) {
	if a.Listening == nil {
		return "", false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	port := strconv.Itoa(a.Listening.Port)
	switch {
	case a.Advertised != "" || a.discovered != "":
		return cmp.Or(a.Advertised, a.discovered), true
	case !a.Listening.IP.IsUnspecified():
		return a.Listening.String(), true
	case a.localIP != nil:
		return net.JoinHostPort(a.localIP.String(), port), true
	}
	host, _ := os.Hostname()
	return net.JoinHostPort(cmp.Or(host, "localhost"), port), false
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

// SetDiscovered records the configured peer address that leads to this node.
func (a *Addresses) SetDiscovered(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.discovered = address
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
