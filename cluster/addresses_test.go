package cluster

import (
	"context"
	"fmt"
	"net"
	"slices"
	"syscall"
	"testing"
)

// foundByIP returns a running cluster whose founders are given as IPs, and
// advertise no address. A node that starts again has a new port, which stands in
// for a new IP. Its old address then refuses connections.
func foundByIP(t *testing.T) *testbed {
	b := newTestbed(t)
	names := []string{"n1", "n2", "n3"}
	for i := range names {
		b.peers = append(b.peers, fmt.Sprintf("192.0.2.%d:7421", i+1))
	}
	b.configure = func(c *Config) { c.PeerAdvertise = "" }
	for i, name := range names {
		b.startAt(name, b.peers[i])
	}
	b.healthy()
	return b
}

// startAt starts a node, and makes a made-up address lead to it.
func (b *testbed) startAt(name, address string) {
	b.startWith(name, func(c *Config) { b.route(address, c.PeerListener) })
}

func (b *testbed) route(address string, to net.Listener) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.routes[address] = to.Addr().String()
}

// listedAt waits until every node lists a member at an address.
func (b *testbed) listedAt(name, address string) {
	b.t.Helper()
	b.eventually(name+" is listed at "+address, func() bool {
		return !slices.ContainsFunc(b.running(), func(seenBy string) bool { return b.member(seenBy, name).PeerAddress != address })
	})
}

// listedAtNewAddresses waits until the cluster is whole, and lists these nodes where they listen.
func (b *testbed) listedAtNewAddresses(names ...string) {
	b.t.Helper()
	b.healthy()
	for _, name := range names {
		b.listedAt(name, b.node(name).listener.Addr().String())
	}
}

func TestAFounderThatRestartsAtANewIPIsListedThere(t *testing.T) {
	b := foundByIP(t)
	apps := b.writeMany(2)
	// In the end no address in Config.Peers leads anywhere, and n1 has moved twice.
	for _, name := range []string{"n1", "n2", "n3", "n1"} {
		b.kill(name)
		b.start(name)
		b.listedAtNewAddresses(name)
	}
	b.converged(apps...)
}

// The nodes that moved can reach the third, but only the third can win an election.
func TestAMajorityAtNewIPsIsFoundByTheNodeWithTheLongestLog(t *testing.T) {
	b := foundByIP(t)
	leader := b.leader()
	moving := b.running(leader)
	b.kill(moving[0])
	apps := b.writeMany(2)
	b.kill(moving[1])
	_, _ = b.tryWrite(pollTimeout)
	b.eventually("the leader steps down", func() bool { return b.node(leader).role() != RoleLeader })
	b.start(moving...)
	b.listedAtNewAddresses(moving...)
	b.converged(apps...)
}

func TestAllNodesAtNewIPsNeedOneAddressThatIsRight(t *testing.T) {
	b := foundByIP(t)
	apps := b.writeMany(2)
	b.kill("n1", "n2", "n3")
	b.start("n1")
	b.logged("no node that answers is the leader; 192.0.2.1:7421")
	for _, name := range []string{"n2", "n3"} {
		b.startWith(name, func(c *Config) { c.Peers = []string{b.node("n1").listener.Addr().String()} })
	}
	b.listedAtNewAddresses("n1", "n2", "n3")
	b.converged(apps...)
}

// Behind a NAT, a node may be unable to reach the address at which the others reach it.
func TestAFounderKeepsAnIPThatWorksForTheOthers(t *testing.T) {
	b := foundByIP(t)
	b.kill("n3")
	b.startWith("n3", func(c *Config) {
		b.route(b.peers[2], c.PeerListener)
		dial := c.tuning.dial
		c.tuning.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address == b.peers[2] {
				return nil, syscall.ECONNREFUSED
			}
			return dial(ctx, network, address)
		}
	})
	b.healthy()
	if address, _ := b.node("n3").addresses.Own(); address != b.peers[2] {
		t.Errorf("n3 has taken the address %s", address)
	}
	b.listedAt("n3", b.peers[2])
}
