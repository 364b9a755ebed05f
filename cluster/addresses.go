package cluster

import (
	"cmp"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/raft"
)

// A member's Raft id is "name/id", and its Raft address "name/id@host:port".

func memberID(name, id string) raft.ServerID { return raft.ServerID(name + "/" + id) }

func splitID(member raft.ServerID) (name, id string) {
	name, id, _ = strings.Cut(string(member), "/")
	return name, id
}

func nameOf(member raft.ServerID) string {
	name, _ := splitID(member)
	return name
}

func newServer(id raft.ServerID, address string) raft.Server {
	return raft.Server{ID: id, Address: raft.ServerAddress(string(id) + "@" + address)}
}

func serverAt(address raft.ServerAddress) raft.Server {
	id, _, _ := strings.Cut(string(address), "@")
	return raft.Server{ID: raft.ServerID(id), Address: address}
}

func hostPort(member raft.Server) string {
	_, address, _ := strings.Cut(string(member.Address), "@")
	return address
}

// An addressBook knows where this node and the others can be dialled.
type addressBook struct {
	advertised string       // from the configuration
	listening  *net.TCPAddr // nil when the peer port is closed

	mu sync.Mutex
	// found is an address by which this node has reached itself.
	found string
	// localIP is this node's end of a connection with a peer.
	localIP net.IP
	// moved has the members that answered elsewhere than Raft lists them. That
	// lets a cluster elect a leader, who then corrects the list.
	moved map[raft.ServerID]string
	boots map[raft.ServerID]string
}

// own returns this node's peer address, and whether it is more than a guess.
func (b *addressBook) own() (address string, sure bool) {
	if b.listening == nil {
		return "", false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	port := strconv.Itoa(b.listening.Port)
	switch {
	case b.advertised != "" || b.found != "":
		return cmp.Or(b.advertised, b.found), true
	case !b.listening.IP.IsUnspecified():
		return b.listening.String(), true
	case b.localIP != nil:
		return net.JoinHostPort(b.localIP.String(), port), true
	}
	host, _ := os.Hostname()
	return net.JoinHostPort(cmp.Or(host, "localhost"), port), false
}

// ownIP is where to gossip to this node, or nil before it has met a peer. An
// advertised name is not resolved, because after a move it may still give the old IP.
func (b *addressBook) ownIP() net.IP {
	host, _, _ := net.SplitHostPort(b.advertised)
	if ip := net.ParseIP(host); ip != nil {
		return ip
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.localIP
}

func (b *addressBook) seenAt(local net.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if tcp, ok := local.(*net.TCPAddr); ok && (b.localIP == nil || b.localIP.IsLoopback() && !tcp.IP.IsLoopback()) {
		b.localIP = tcp.IP
	}
}

func (b *addressBook) foundSelf(address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.found = address
}

func (b *addressBook) of(member raft.Server) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return cmp.Or(b.moved[member.ID], hostPort(member))
}

func (b *addressBook) setMoved(moved map[raft.ServerID]string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.moved = moved
}

// rebooted says whether this is the first word from that run of the member.
func (b *addressBook) rebooted(member raft.ServerID, boot string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.boots[member] == boot {
		return false
	}
	if b.boots == nil || len(b.boots) > 4*MaxMembers {
		b.boots = map[raft.ServerID]string{}
	}
	b.boots[member] = boot
	return true
}
