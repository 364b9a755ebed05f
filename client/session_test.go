package client_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

// watchStates returns the states that a client with cfg will go through.
func watchStates(cfg *client.Config) <-chan client.Status {
	states := make(chan client.Status, 100)
	cfg.OnState = func(s client.Status) { states <- s }
	return states
}

func wantState(t *testing.T, states <-chan client.Status, want client.State) client.Status {
	t.Helper()
	s := receive(t, states)
	if s.State != want {
		t.Fatalf("the state is %+v, want %s", s, want)
	}
	return s
}

func TestAKickedClientFailsWhatItSentAndLogsInAnew(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	cluster.Dial("slow", serving("wait", g.handle))
	cfg := cluster.AddApp("shop", "*")
	states := watchStates(&cfg)
	c := dial(t, cfg, nil)
	first := wantState(t, states, client.Connected)
	result := goCall(ctx, c, "slow", "wait")
	g.await(t, 1)

	must(t, cluster.Admin().Kick(ctx, first.Session))
	wantError(t, receive(t, result), client.ErrOutcomeUnknown, true)
	if s := wantState(t, states, client.Reconnecting); !errors.Is(s.Err, client.Code("kicked")) {
		t.Errorf("the reason is %v", s.Err)
	}
	if wantState(t, states, client.Connected).Session == first.Session {
		t.Error("it kept its session")
	}
	g.open()
	must(t, receive(t, goCall(ctx, c, "slow", "wait")))
	must(t, c.Shutdown(ctx))
	wantState(t, states, client.Closed)
}

func TestABannedOrRevokedClientFailsCallsAtOnce(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cluster.Dial("billing", serving("echo", echo))
	cfg := cluster.AddApp("shop", "*")
	states := watchStates(&cfg)
	c := dial(t, cfg, nil)
	wantState(t, states, client.Connected)

	_, err := cluster.Admin().AddBans(ctx, admin.Ban{App: "shop"})
	must(t, err)
	wantState(t, states, client.Refused)
	wantError(t, receive(t, goCall(ctx, c, "billing", "echo")), client.ErrBanned, false)
	_, err = client.Dial(ctx, cfg)
	wantError(t, err, client.ErrBanned, false)

	_, err = cluster.Admin().RemoveBans(ctx, admin.Ban{App: "shop"})
	must(t, err)
	wantState(t, states, client.Connected)
	must(t, receive(t, goCall(ctx, c, "billing", "echo")))

	must(t, cluster.Admin().RemoveApp(ctx, "shop"))
	wantState(t, states, client.Refused)
	wantError(t, c.Send(ctx, "billing", "echo", nil), client.ErrRevoked, false)
}

// clientGoroutines counts the goroutines that run the client's code, or that it has started.
func clientGoroutines() (n int) {
	buf := make([]byte, 8<<20)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if strings.Contains(stack, "soe/client.") || strings.Contains(stack, "soe/internal/session") {
			n++
		}
	}
	return n
}

// It is not parallel, since it counts the goroutines of the whole process.
func TestAnIdleClientHasOneGoroutineAndAClosedOneNone(t *testing.T) {
	const console = 1 // the node's own client
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cfg := cluster.AddApp("app", "*")
	var clients []*client.Client
	for range 20 {
		c := dial(t, cfg, serving("echo", echo))
		must(t, receive(t, goCall(ctx, c, "app", "echo")))
		clients = append(clients, c)
	}
	clients = append(clients, cluster.Admin().Conn())
	eventually(t, "only the readers are left", func() bool { return clientGoroutines() == len(clients)+console })
	for _, c := range clients {
		must(t, c.Shutdown(context.Background()))
	}
	eventually(t, "none is left", func() bool { return clientGoroutines() == console })
}
