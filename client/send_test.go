package client_test

import (
	"context"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func wantUndelivered(t *testing.T, err error, failed, pending int, cause error) {
	t.Helper()
	e, ok := errors.AsType[*client.SendError](err)
	if !ok || e.Failed != failed || e.Pending != pending || !errors.Is(err, cause) {
		t.Fatalf("got %v, want %d failed and %d pending, by %v", err, failed, pending, cause)
	}
}

func TestABusyProviderBlocksTheSenderAndLosesNothing(t *testing.T) {
	t.Parallel()
	const total, highWater = 100_000, 500
	ctx, cancel := context.WithTimeout(t.Context(), 4*testTimeout)
	defer cancel()
	cluster, g := soetest.NewNode(t), newGate()
	var next atomic.Uint32
	cfg := withLongGrace(cluster.AddApp("audit"))
	cfg.Heartbeat = 300 * time.Millisecond
	provider := dial(t, cfg, serving("log", func(ctx context.Context, req *client.Request) ([]byte, error) {
		if next.Load() == 0 {
			_, _ = g.handle(ctx, req)
		}
		want := next.Add(1) - 1
		if binary.BigEndian.Uint32(req.Payload) != want {
			return nil, errors.New("out of order")
		}
		return nil, nil
	}))
	session := provider.Status().Session
	cfg = cluster.AddApp("shop", "*")
	cfg.HighWater = highWater
	c := dial(t, cfg, nil)

	payload := make([]byte, 4) // reused, as Send allows
	send := func(ctx context.Context, i uint32) error {
		binary.BigEndian.PutUint32(payload, i)
		return c.Send(ctx, "audit", "log", payload, client.OrderKey("all"))
	}
	for i := range uint32(highWater) {
		must(t, send(ctx, i))
	}
	pause, endPause := context.WithTimeout(ctx, 4*300*time.Millisecond) // over three heartbeats
	defer endPause()
	wantError(t, send(pause, highWater), client.ErrDeadline, false)

	g.open()
	for i := uint32(highWater); i < total; i++ {
		must(t, send(ctx, i))
	}
	must(t, c.Shutdown(ctx))
	if next.Load() != total || provider.Status().Session != session {
		t.Errorf("%d of %d arrived, at %+v", next.Load(), total, provider.Status())
	}
}

func TestFlushReportsEachFailureOnce(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	c := cluster.Dial("app", serving("check", func(_ context.Context, req *client.Request) ([]byte, error) {
		if len(req.Payload) == 0 {
			return nil, client.Errorf("empty", "nothing to check")
		}
		return nil, nil
	}))
	for _, payload := range []string{"a", "", "b", ""} {
		must(t, c.Send(ctx, "app", "check", []byte(payload)))
	}
	wantUndelivered(t, c.Flush(ctx), 2, 0, client.Code("empty"))
	must(t, c.Flush(ctx))
}

func TestShutdownCountsWhatItCouldNotDeliver(t *testing.T) {
	t.Parallel()
	ctx, cluster := testContext(t), soetest.NewNode(t)
	cluster.Dial("audit", serving("log", newGate().handle))
	c := cluster.Dial("shop", nil)
	for range 5 {
		must(t, c.Send(ctx, "audit", "log", nil))
	}
	short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	wantUndelivered(t, c.Flush(short), 0, 5, context.DeadlineExceeded)
	wantUndelivered(t, c.Shutdown(short), 0, 5, context.DeadlineExceeded)
	wantError(t, c.Send(ctx, "audit", "log", nil), client.ErrClosed, false)
	must(t, c.Close())
}

func TestShutdownFinishesHandlersWhichCanStillCall(t *testing.T) {
	t.Parallel()
	ctx, cluster, g := testContext(t), soetest.NewNode(t), newGate()
	caller := cluster.Dial("shop", serving("echo", echo))
	var provider atomic.Pointer[client.Client]
	provider.Store(cluster.Dial("billing", serving("charge", func(ctx context.Context, req *client.Request) ([]byte, error) {
		if _, err := g.handle(ctx, req); err != nil {
			return nil, err
		}
		return provider.Load().Call(ctx, "shop", "echo", nil)
	})))
	result := goCall(ctx, caller, "billing", "charge")
	g.await(t, 1)

	stopped := make(chan error)
	go func() { stopped <- provider.Load().Shutdown(ctx) }()
	eventually(t, "it drains", func() bool { return errors.Is(provider.Load().SetWindow(ctx, 1), client.ErrClosed) })
	g.open()
	must(t, receive(t, result))
	must(t, receive(t, stopped))
	wantError(t, receive(t, goCall(ctx, caller, "billing", "charge")), client.ErrNotFound, false)
}

func TestCloseEndsCallsInBothDirections(t *testing.T) {
	t.Parallel()
	ctx, cluster, in, out := testContext(t), soetest.NewNode(t), newGate(), newGate()
	other := cluster.Dial("other", serving("wait", out.handle))
	c := cluster.Dial("app", serving("wait", in.handle))
	incoming, outgoing := goCall(ctx, other, "app", "wait"), goCall(ctx, c, "other", "wait")
	must(t, c.Send(ctx, "other", "wait", nil))
	in.await(t, 1)
	out.await(t, 2)

	wantUndelivered(t, c.Close(), 0, 1, client.ErrClosed)
	wantError(t, receive(t, outgoing), client.ErrClosed, true)
	wantError(t, receive(t, incoming), client.ErrOutcomeUnknown, true)
	if err := receive(t, in.ended); !errors.Is(err, context.Canceled) || c.Status().State != client.Closed {
		t.Errorf("the handler ended with %v, and the client is %s", err, c.Status().State)
	}
}
