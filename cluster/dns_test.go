package cluster

import (
	"bufio"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/cluster/internal/transport"
)

// silenceDNS waits until every node has resolved every other, and then makes the
// resolver stop answering.
func (b *testbed) silenceDNS() {
	b.t.Helper()
	for _, name := range b.running() {
		b.eventually(name+" reaches every member", func() bool {
			return !slices.ContainsFunc(b.node(name).Inspect(context.Background()), func(m MemberStatus) bool { return !m.Reachable })
		})
	}
	b.lookupDelay.Store(int64(time.Hour))
}

func TestAFailoverNeedsNoDNS(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testbed, string){
		"killed":  func(b *testbed, leader string) { b.kill(leader) },
		"cut off": (*testbed).isolate,
	} {
		t.Run(name, func(t *testing.T) {
			b := threeNodes(t)
			b.slowTimers()
			b.silenceDNS()
			old := b.leader()
			fault(b, old)
			leader := b.leader(old)
			b.write(old)

			conn, err := b.node(b.running(old, leader)[0]).DialLeader(t.Context(), "a client")
			must(t, err)
			defer conn.Close()
			if greeting, _ := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(greeting, leader+" got a client") {
				t.Errorf("the relay gave %q", greeting)
			}
		})
	}
}

func TestAnotherNodeAtALastKnownIPIsNotTakenForTheName(t *testing.T) {
	b := threeNodes(t)
	foreign := newTestbed(struct{ testing.TB }{t})
	foreign.start("n2")
	b.silenceDNS()
	n1, n2 := b.node("n1"), b.node("n2")
	oldAddress := net.JoinHostPort(madeUpIP(n2.listener.Addr().String()).String(), "7421")

	for who, usurper := range map[string]*Node{"another member": b.node("n3"), "another cluster": foreign.node("n2")} {
		b.mu.Lock()
		b.routes[oldAddress] = usurper.listener.Addr().String()
		b.mu.Unlock()
		if p := n1.pollNode(t.Context(), n2.id, "n2.test:7421"); p.err == nil {
			t.Errorf("%s answered a request for n2", who)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		p := n1.pollNode(ctx, "", "n2.test:7421")
		cancel()
		// A refusal would be logged as a second cluster among the peers.
		if _, refused := errors.AsType[transport.RefusalError](p.err); p.err == nil || refused {
			t.Errorf("%s was taken for the node at n2.test: %v", who, p.err)
		}
	}
}
