//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestACallGoesThroughEachNode(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	p, leader := newEchoPair(t, c), c.Leader()
	for _, n := range c.Nodes {
		dialer, cfg := c.NewDialer(), p.consumerConfig
		dialer.AllowOnly(n.Address())
		cfg.Seeds, cfg.Dialer = []string{n.Address()}, dialer.Dial
		conn := c.Login(cfg)
		callEcho(t, conn)

		want := n.Name
		if n == leader {
			want = ""
		}
		sessions, err := c.Admin().Sessions(rig.Context(t), admin.SessionQuery{Search: fmt.Sprint(conn.Status().Session)})
		if err != nil || len(sessions) != 1 || sessions[0].Via != want {
			t.Errorf("through %s the leader sees %+v, %v; want it held by %q", n.Name, sessions, err, want)
		}
	}
}

func TestSessionsAppsAndBansOutliveNodes(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name    string
		nodes   int
		disrupt func(c *rig.Cluster)
	}{
		{"the leader is killed", 3, func(c *rig.Cluster) { c.Leader().Kill() }},
		{"all three restart from disk", 3, func(c *rig.Cluster) { c.KillAll(); c.StartAll() }},
		{"a cluster of one is killed", 1, func(c *rig.Cluster) { c.KillAll(); c.StartAll() }},
		{"a cluster of one is stopped", 1, func(c *rig.Cluster) { c.Nodes[0].Stop(); c.StartAll() }},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := rig.Start(t, test.nodes)
			p, stillBanned := newEchoPair(t, c), banMallory(t, c)
			before, sessions := c.Status(), p.sessions()
			test.disrupt(c)

			p.call()
			if p.sessions() != sessions {
				t.Errorf("the sessions were %v and are %v", sessions, p.sessions())
			}
			if after := c.Status(); after.Cluster != before.Cluster || after.Term <= before.Term {
				t.Errorf("the status went from %+v to %+v", before, after)
			}
			callEcho(t, c.Login(p.consumerConfig))
			stillBanned()
			c.CompareStates()
		})
	}
}

func TestClientsMayStartBeforeTheCluster(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{Nodes: 3})
	dialing := make(chan struct{}, 1)
	dialed := make(chan error)
	ctx, cfg := rig.Context(t), c.AdminConfig()
	dialer := c.NewDialer()
	dialer.Route(func(address string) string {
		select {
		case dialing <- struct{}{}:
		default:
		}
		return address
	})
	cfg.Dialer = dialer.Dial
	// No app exists before the cluster does, so the first client is an admin.
	go func() {
		conn, err := admin.Dial(ctx, cfg)
		if err == nil {
			err = conn.Close()
		}
		dialed <- err
	}()
	for range 2 * len(c.Nodes) {
		<-dialing
	}
	c.StartAll()
	rig.Must(t, <-dialed)

	echo, shop := c.AddApp("echo"), c.AddApp("shop", "echo")
	c.KillAll()
	caller := c.Command("call", "echo", "echo", "early", "--wait", "--app", shop.App, "--key", shop.Key)
	c.Command("provide", "echo", "--echo", "--app", echo.App, "--key", echo.Key)
	c.StartAll()
	if code := caller.Wait(); code != 0 || caller.Stdout.String() != "early" {
		t.Errorf("the call ended with %d: %s%s", code, &caller.Stdout, &caller.Stderr)
	}
}

func TestProbesTellAliveFromReady(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{Nodes: 3})
	// The founder starts last, so the others are alive with no cluster to be in.
	for _, n := range c.Nodes[1:] {
		n.Start()
		rig.Eventually(t, func() error { return n.Probe("/healthz", http.StatusOK) })
		rig.Must(t, n.Probe("/readyz", http.StatusServiceUnavailable))
	}
	c.StartAll()

	// A lost quorum must not make an orchestrator restart, or route around, the last
	// node while it routes calls.
	p, last := newEchoPair(t, c), c.Leader()
	for _, n := range c.Others(last) {
		n.Kill()
	}
	last.WaitFor("this node does not help to make a quorum")
	rig.Must(t, last.Probe("/healthz", http.StatusOK))
	rig.Must(t, last.Probe("/readyz", http.StatusOK))
	p.call()

	// Without providers it looks like a leader that was cut off and replaced.
	p.provider.Close()
	rig.Eventually(t, func() error { return last.Probe("/readyz", http.StatusServiceUnavailable) })
	rig.Must(t, last.Probe("/healthz", http.StatusOK))

	// After a restart it cannot know that it has caught up.
	last.Kill()
	last.Start()
	rig.Eventually(t, func() error { return last.Probe("/healthz", http.StatusOK) })
	rig.Must(t, last.Probe("/readyz", http.StatusServiceUnavailable))
	c.StartAll()
}

func TestANewLeaderWaitsForAProviderThatHasNotResumed(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	dialer, cfg := c.NewDialer(), withEcho(c.AddApp("echo"))
	cfg.Dialer, cfg.Grace = dialer.Dial, rig.Timeout
	c.Login(cfg)
	consumer := c.Login(c.AddApp("shop", "echo"))
	dialer.AllowOnly("")
	c.Leader().Kill()

	answered := make(chan error, 1)
	go func() {
		_, err := consumer.Call(context.Background(), "echo", "echo", nil)
		answered <- err
	}()
	rig.Eventually(t, func() error {
		app, err := c.Admin().App(context.Background(), "echo")
		if len(answered) > 0 {
			t.Fatalf("the call ended without its provider: %v", <-answered)
		}
		if err == nil && app.Queued == 0 {
			err = errors.New("the call does not wait in the router")
		}
		return err
	})
	dialer.Route(nil)
	rig.Must(t, <-answered)
}

func TestAFrozenProviderStopsBeingPicked(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1)
	echo := withEcho(c.AddApp("echo"))
	frozen := c.Command("provide", "echo", "--echo", "--app", echo.App, "--key", echo.Key)
	consumer := c.Login(c.AddApp("shop", "echo"))
	callEcho(t, consumer, client.Wait())
	c.Login(echo)

	frozen.Signal(syscall.SIGSTOP)
	rig.Eventually(t, func() error {
		app, err := c.Admin().App(context.Background(), "echo")
		if err == nil && app.Online != 1 {
			err = fmt.Errorf("%d providers are online", app.Online)
		}
		return err
	})
	// Its session is still in its grace, and a call sent there would fail when that ends.
	for range 50 {
		callEcho(t, consumer)
	}
}
