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
	o := newOffice(t, 3)
	o.provide(0, nil)
	o.provide(0, nil)
	var posters sync.WaitGroup
	var stop atomic.Bool
	sent := make([][]string, 6)
	for i := range sent {
		posters.Go(func() {
			for round := 0; !stop.Load(); round++ {
				payloads := numbered(fmt.Sprintf("%d/%d/", i, round), 20)
				if err := errors.Join(o.shop.PostBatch(o.ctx, messages(fmt.Sprint(i), payloads...))...); err != nil {
					t.Error(err)
					return
				}
				sent[i] = append(sent[i], payloads...)
			}
		})
	}
	for range 3 {
		o.awaitRuns(len(o.ran()) + 500)
		leader := o.Leader()
		o.Stop(leader)
		o.awaitRuns(len(o.ran()) + 500)
		o.Start(leader)
	}
	stop.Store(true)
	posters.Wait()
	o.await(0, 0)
	for i, want := range sent {
		got := slices.DeleteFunc(o.ran(), func(run string) bool { return !strings.HasPrefix(run, fmt.Sprint(i, "/")) })
		if !slices.Equal(got, want) {
			t.Errorf("key %d: %d runs of %d messages, or in another order", i, len(got), len(want))
		}
	}
}

func TestDeliveriesThatCouldNotBeCommittedAreNotRepeated(t *testing.T) {
	o := newOffice(t, 3)
	payloads := numbered("m", 100)
	o.post("k", payloads...)
	wait, open := gate(t)
	o.provide(0, func(context.Context, *client.Request) error { wait(); return nil })
	o.awaitRuns(1)

	// The leader goes on with what it has leased, and can record none of it.
	leader := o.Leader()
	o.Stop((leader + 1) % 3)
	o.Stop((leader + 2) % 3)
	open()
	o.awaitRuns(len(payloads))
	o.Stop(leader)
	for i := range 3 {
		o.Start((leader + 1 + i) % 3)
	}
	if m := o.await(0, 0); m.Delivered != 100 {
		t.Errorf("the mailbox is %+v", m)
	}
	o.wantRuns(payloads...)
}

func TestAPostWaitsForAQuorum(t *testing.T) {
	o := newOffice(t, 3)
	o.post("k", "first")
	leader := o.Leader()
	o.Stop((leader + 1) % 3)
	o.Stop((leader + 2) % 3)
	done := make(chan error, 1)
	go func() { done <- o.shop.Post(o.ctx, "mail", "send", []byte("second"), client.OrderKey("k")) }()
	o.eventually(func() error {
		ctx, cancel := context.WithTimeout(o.ctx, patience/40)
		defer cancel()
		if _, err := o.Admin().Status(ctx); err == nil {
			return errors.New("the cluster still has a quorum")
		}
		return nil
	})
	select {
	case err := <-done:
		t.Fatalf("the post ended without a quorum: %v", err)
	default:
	}
	o.Start((leader + 1) % 3)
	o.must(<-done)
	o.provide(0, nil)
	o.await(0, 0)
	o.wantRuns("first", "second")
}
