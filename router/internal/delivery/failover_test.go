package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/client"
)

func TestAFailoverStoresAndDeliversEachMessageOnceInOrder(t *testing.T) {
	f := newFixture(t, 3)
	f.provide(0, nil)
	f.provide(0, nil)
	var posters sync.WaitGroup
	var stop atomic.Bool
	sent := make([][]string, 6)
	for i := range sent {
		posters.Go(func() {
			for round := 0; !stop.Load(); round++ {
				payloads := numbered(fmt.Sprintf("%d/%d/", i, round), 20)
				if err := errors.Join(f.shop.PostBatch(f.ctx, messages(fmt.Sprint(i), payloads...))...); err != nil {
					t.Error(err)
					return
				}
				sent[i] = append(sent[i], payloads...)
			}
		})
	}
	for range 3 {
		f.awaitRuns(len(f.ran()) + 500)
		leader := f.Leader()
		f.Stop(leader)
		f.awaitRuns(len(f.ran()) + 500)
		f.Start(leader)
	}
	stop.Store(true)
	posters.Wait()
	f.awaitMailbox(0, 0)
	for i, want := range sent {
		got := slices.DeleteFunc(f.ran(), func(run string) bool { return !strings.HasPrefix(run, fmt.Sprint(i, "/")) })
		if !slices.Equal(got, want) {
			t.Errorf("key %d: %d runs of %d messages, or in another order", i, len(got), len(want))
		}
	}
}

func TestDeliveriesThatCouldNotBeCommittedAreNotRepeated(t *testing.T) {
	f := newFixture(t, 3)
	payloads := numbered("m", 100)
	f.post("k", payloads...)
	wait, open := gate(t)
	f.provide(0, func(context.Context, *client.Request) error { wait(); return nil })
	f.awaitRuns(1)

	// The leader goes on with what it has leased, and can record none of it.
	leader := f.Leader()
	f.Stop((leader + 1) % 3)
	f.Stop((leader + 2) % 3)
	open()
	f.awaitRuns(len(payloads))
	f.Stop(leader)
	for i := range 3 {
		f.Start((leader + 1 + i) % 3)
	}
	if m := f.awaitMailbox(0, 0); m.Delivered != 100 {
		t.Errorf("the mailbox is %+v", m)
	}
	f.wantRuns(payloads...)
}

func TestAPostWaitsForAQuorum(t *testing.T) {
	f := newFixture(t, 3)
	f.post("k", "first")
	leader := f.Leader()
	f.Stop((leader + 1) % 3)
	f.Stop((leader + 2) % 3)
	done := make(chan error, 1)
	go func() { done <- f.shop.Post(f.ctx, "mail", "send", []byte("second"), client.OrderKey("k")) }()
	f.eventually(func() error {
		ctx, cancel := context.WithTimeout(f.ctx, waitTimeout/40)
		defer cancel()
		if _, err := f.Admin().Status(ctx); err == nil {
			return errors.New("the cluster still has a quorum")
		}
		return nil
	})
	select {
	case err := <-done:
		t.Fatalf("the post ended without a quorum: %v", err)
	default:
	}
	f.Start((leader + 1) % 3)
	f.must(<-done)
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
	f.wantRuns("first", "second")
}
