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
)

func TestAnotherClustersNodeIsRefusedOnEveryPort(t *testing.T) {
	ours := threeNodes(t)
	theirs := newTestbed(struct{ testing.TB }{t}, "n1", "n2")
	theirs.start("n1", "n2")
	theirs.healthy()
	target, stranger := ours.node(ours.leader()), theirs.node("n1")

	for _, kind := range []string{kindStatus, kindJoin, kindRaft, kindRelay} {
		_, _, err := stranger.dial(t.Context(), target.listener.Addr().String(), request{Kind: kind, To: target.id, Address: "n1.test:7421"})
		wantError(t, err, "another cluster")
	}
	if _, err := stranger.gossip.list.Load().Join([]string{target.gossip.address()}); err == nil {
		t.Error("another cluster's node joined the gossip")
	}
	// The same call works from inside.
	_, err := theirs.node("n2").gossip.list.Load().Join([]string{stranger.gossip.address()})
	must(t, err)
}

func TestADialForAnotherMemberIsRefused(t *testing.T) {
	b := threeNodes(t)
	_, _, err := b.node("n1").dial(t.Context(), "n2.test:7421", request{Kind: kindRaft, To: b.node("n3").id})
	wantError(t, err, "it is member n2/")
}

func TestANodeWithTheWrongKeyIsToldSo(t *testing.T) {
	b := newTestbed(t)
	b.start("n1")
	b.startWith("n2", func(c *Config) { c.Key, c.Peers = "quite another key", []string{"n1.test:7421"} })
	b.logged("n1.test:7421: it has a different --cluster-key")
}

func TestKnowingTheKeysNameIsNotEnough(t *testing.T) {
	b := newTestbed(t)
	n := b.startWith("n1", nil)
	other, err := newKeyring("quite another key")
	must(t, err)
	for name, certificates := range map[string][]tls.Certificate{
		"none": nil, "another key's": {other[0].certificate}, "the right": {n.keys[0].certificate},
	} {
		conn, err := tls.Dial("tcp", n.listener.Addr().String(), &tls.Config{
			InsecureSkipVerify: true, NextProtos: n.keys.protocols(), Certificates: certificates,
		})
		must(t, err)
		_ = writeMessage(conn, request{Kind: kindStatus, From: memberID("n2", datadir.NewID())})
		var rep reply
		err = readMessage(conn, &rep)
		if conn.Close(); (rep.Status != nil) != (name == "the right") {
			t.Errorf("with %s certificate: %+v, %v", name, rep, err)
		}
	}

	// Nor does a node talk to a listener that only claims the key.
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{NextProtos: n.keys.protocols(), Certificates: []tls.Certificate{other[0].certificate}})
	must(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	if a := n.ask(t.Context(), "", listener.Addr().String()); !errors.Is(a.err, errWrongKey) {
		t.Errorf("asking an impostor gave %v", a.err)
	}
}

func TestIdleStrangersAreClosedAndKeepNoPeerOut(t *testing.T) {
	b := newTestbed(t, "n1", "n2")
	b.start("n1", "n2")
	b.healthy()
	n1 := b.node("n1")
	var strangers []net.Conn
	for _, address := range []string{n1.listener.Addr().String(), n1.gossip.address()} {
		for range maxStrangers + 20 {
			conn, err := net.Dial("tcp", address)
			must(t, err)
			defer conn.Close()
			strangers = append(strangers, conn)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	must(t, b.node("n2").ask(ctx, n1.id, "n1.test:7421").err)
	for _, conn := range strangers {
		must(t, conn.SetDeadline(time.Now().Add(deadline)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a silent connection to %s stays open", conn.RemoteAddr())
		}
	}
}

func TestAFullLobbyClosesItsOldest(t *testing.T) {
	var l lobby
	oldest, far := net.Pipe()
	l.enter(oldest)
	for range maxStrangers {
		conn, _ := net.Pipe()
		l.enter(conn)
	}
	if err := far.SetDeadline(time.Time{}); err == nil || len(l.waiting) != maxStrangers {
		t.Errorf("%d wait, and the oldest is open: %t", len(l.waiting), err == nil)
	}
}

func TestTheClusterKeyIsRotatedByTwoRollingRestarts(t *testing.T) {
	const newKey = "the key that comes next"
	b := threeNodes(t)
	stop := b.keepWriting()
	for _, previous := range []string{testKey, ""} {
		for _, name := range b.running() {
			b.stop(name)
			b.startWith(name, func(c *Config) { c.Key, c.PreviousKey = newKey, previous })
			// Raft and gossip are both whole at every step.
			b.healthy()
			b.write()
		}
	}
	b.converged(stop()...)
	old := b.startWith("n4", nil)
	if a := old.ask(t.Context(), "", "n1.test:7421"); !errors.Is(a.err, errWrongKey) {
		t.Errorf("the old key gave %v", a.err)
	}
}

func FuzzPeerMessagesAndProfiles(f *testing.F) {
	var seed bytes.Buffer
	must(f, writeMessage(&seed, request{Kind: kindJoin, From: "n1/0011223344556677", Address: "n1:7421"}))
	f.Add(seed.Bytes())
	f.Add(profile{"n1:7420", "v1", -3}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		var req request
		if readMessage(bytes.NewReader(data), &req) == nil {
			n := &Node{id: "n1/0011223344556677"}
			n.identity.Store(&datadir.Identity{Cluster: "8899aabbccddeeff"})
			if n.vet(req) == nil {
				if got := serverAt(newServer(req.From, req.Address).Address); got.ID != req.From || hostPort(got) != req.Address {
					t.Errorf("%+v passed as %v", req, got)
				}
			}
		}
		if p := decodeProfile(data); decodeProfile(p.encode()) != p {
			t.Errorf("%+v does not survive encoding", p)
		}
	})
}
