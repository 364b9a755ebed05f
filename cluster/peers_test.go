package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/soe-router/soe/cluster/internal/datadir"
	"github.com/soe-router/soe/cluster/internal/handshake"
	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/transport"
)

func TestAnotherClustersNodeIsRefusedOnEveryPort(t *testing.T) {
	ours := threeNodes(t)
	theirs := newTestbed(struct{ testing.TB }{t}, "n1", "n2")
	theirs.start("n1", "n2")
	theirs.healthy()
	target, outsider := ours.node(ours.leader()), theirs.node("n1")

	for _, kind := range []string{transport.KindStatus, transport.KindJoin, transport.KindRaft, transport.KindRelay} {
		_, _, err := outsider.port.Dial(t.Context(), target.listener.Addr().String(), transport.Request{Kind: kind, To: target.id, Address: "n1.test:7421"})
		wantError(t, err, "another cluster")
	}
	if err := outsider.gossip.Join(target.gossip.Address()); err == nil {
		t.Error("another cluster's node joined the gossip")
	}
	// The same call works from inside.
	must(t, theirs.node("n2").gossip.Join(outsider.gossip.Address()))
}

func TestADialForAnotherMemberIsRefused(t *testing.T) {
	b := threeNodes(t)
	_, _, err := b.node("n1").port.Dial(t.Context(), "n2.test:7421", transport.Request{Kind: transport.KindRaft, To: b.node("n3").id})
	wantError(t, err, "it is member n2/")
}

func TestANodeWithTheWrongKeyIsToldSo(t *testing.T) {
	b := newTestbed(t)
	b.start("n1")
	b.startWith("n2", func(c *Config) { c.ClusterKey, c.Peers = "quite another key", []string{"n1.test:7421"} })
	b.logged("n1.test:7421: it has a different Config.ClusterKey")
}

func TestKnowingTheKeysNameIsNotEnough(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", nil)
	other, err := transport.NewKeyring("quite another key")
	must(t, err)
	for name, certificates := range map[string][]tls.Certificate{
		"none": nil, "another key's": {other[0].Certificate}, "the right": {n.keys[0].Certificate},
	} {
		conn, err := tls.Dial("tcp", n.listener.Addr().String(), &tls.Config{
			InsecureSkipVerify: true, NextProtos: n.keys.Protocols(), Certificates: certificates,
		})
		must(t, err)
		_ = transport.WriteMessage(conn, transport.Request{Kind: transport.KindStatus, From: membership.NewID("n2", datadir.NewID())})
		var rep transport.Reply
		err = transport.ReadMessage(conn, &rep)
		conn.Close()
		if (rep.Status != nil) != (name == "the right") {
			t.Errorf("with %s certificate: %+v, %v", name, rep, err)
		}
	}

	// Nor does a node talk to a listener that only claims the key.
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{NextProtos: n.keys.Protocols(), Certificates: []tls.Certificate{other[0].Certificate}})
	must(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	if a := n.pollNode(t.Context(), "", listener.Addr().String()); !errors.Is(a.err, transport.ErrWrongKey) {
		t.Errorf("asking an impostor gave %v", a.err)
	}
}

func TestIdleUnauthenticatedConnectionsAreClosedAndKeepNoPeerOut(t *testing.T) {
	b := newTestbed(t, "n1", "n2")
	b.start("n1", "n2")
	b.healthy()
	n1 := b.node("n1")
	var idle []net.Conn
	for _, address := range []string{n1.listener.Addr().String(), n1.gossip.Address()} {
		for range handshake.MaxPending + 20 {
			conn, err := net.Dial("tcp", address)
			must(t, err)
			defer conn.Close()
			idle = append(idle, conn)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	must(t, b.node("n2").pollNode(ctx, n1.id, "n1.test:7421").err)
	for _, conn := range idle {
		must(t, conn.SetDeadline(time.Now().Add(deadline)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a silent connection to %s stays open", conn.RemoteAddr())
		}
	}
}

func TestTheClusterKeyIsRotatedByTwoRollingRestarts(t *testing.T) {
	const newKey = "the key that comes next"
	b := threeNodes(t)
	stop := b.keepWriting()
	for _, previous := range []string{testKey, ""} {
		for _, name := range b.running() {
			b.stop(name)
			b.startWith(name, func(c *Config) { c.ClusterKey, c.ClusterKeyPrevious = newKey, previous })
			// Raft and gossip are both whole at every step.
			b.healthy()
			b.write()
		}
	}
	b.converged(stop()...)
	old := b.startWith("n4", nil)
	if a := old.pollNode(t.Context(), "", "n1.test:7421"); !errors.Is(a.err, transport.ErrWrongKey) {
		t.Errorf("the old key gave %v", a.err)
	}
}

func FuzzPeerRequests(f *testing.F) {
	var seed bytes.Buffer
	must(f, transport.WriteMessage(&seed, transport.Request{Kind: transport.KindJoin, From: "n1/0011223344556677", Address: "n1:7421"}))
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		var req transport.Request
		if transport.ReadMessage(bytes.NewReader(data), &req) == nil {
			n := &Node{id: "n1/0011223344556677"}
			n.identity.Store(&datadir.Identity{Cluster: "8899aabbccddeeff"})
			if n.authorize(req) == nil {
				if got := membership.ServerAt(membership.NewServer(req.From, req.Address).Address); got.ID != req.From || membership.HostPort(got) != req.Address {
					t.Errorf("%+v passed as %v", req, got)
				}
			}
		}
	})
}
