package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

func TestOnlyTheMessageThatKillsItsProviderIsParked(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes   int
		options []client.ServiceOption
	}{
		"on one node":       {nodes: 1},
		"across a failover": {nodes: 3},
		"if idempotent":     {nodes: 1, options: []client.ServiceOption{client.Idempotent()}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, tc.nodes)
			f.post("", slices.Insert(numbered("m", 11), 5, "poison")...)

			// The first provider has all twelve when it dies.
			wait, _ := gate(t)
			first := f.provide(0, func(context.Context, *client.Request) error { wait(); return nil })
			f.awaitRuns(12)
			f.must(first.Close())
			f.eventually(func() error {
				if m := f.awaitMailbox(12, 0); m.Failures < 12 {
					return fmt.Errorf("%d failures", m.Failures)
				}
				return nil
			})
			if tc.nodes > 1 {
				f.Stop(f.Leader())
			}

			var alone sync.Mutex
			poisoned := make(chan struct{}, 1)
			cfg := f.mail
			cfg.Services = client.NewMux()
			cfg.Services.Handle("send", func(ctx context.Context, req *client.Request) ([]byte, error) {
				locked := alone.TryLock()
				if !locked {
					t.Errorf("%s ran beside another suspect", req.Payload)
					return nil, nil
				}
				time.Sleep(2 * time.Millisecond)
				alone.Unlock()
				if string(req.Payload) == "poison" {
					poisoned <- struct{}{}
					wait()
				}
				return nil, nil
			}, tc.options...)
			for deaths := 1; ; deaths++ {
				provider, err := client.Dial(f.ctx, cfg)
				f.must(err)
				t.Cleanup(func() { provider.Close() })
				if deaths == 3 {
					break
				}
				select {
				case <-poisoned:
				case <-f.ctx.Done():
					t.Fatal("the message was not tried again")
				}
				f.must(provider.Close())
			}
			f.awaitMailbox(0, 1)
			if parked := f.peek(admin.Selection{Parked: true})[0]; string(parked.Payload) != "poison" || parked.Failures != 3 {
				t.Errorf("%+v was parked", parked)
			}
		})
	}
}

// A provider may have run such a message for the last leader, and would forget that.
func TestASlowSuspectDoesNotHoldBackTheOthersThatALeaderInherits(t *testing.T) {
	f := newFixture(t, 3)
	f.post("", "a", "b", "c")
	wait, open := gate(t)
	slow := func(context.Context, *client.Request) error { wait(); return nil }
	first := f.provide(0, slow)
	f.awaitRuns(3)
	f.must(first.Close())
	f.eventually(func() error {
		if m := f.awaitMailbox(3, 0); m.Failures < 3 {
			return fmt.Errorf("%d failures", m.Failures)
		}
		return nil
	})
	f.Stop(f.Leader())
	f.provide(0, slow)
	f.awaitRuns(6)
	open()
	f.awaitMailbox(0, 0)
}

func TestALastAttemptRunsAloneBeforeADeathParksIt(t *testing.T) {
	f := newFixture(t, 1)
	wait, _ := gate(t)
	f.post("", "unlucky", "bystander")
	first := f.provide(0, func(_ context.Context, req *client.Request) error {
		if string(req.Payload) == "unlucky" && req.Delivery.Attempt < 3 {
			return errors.New("not yet")
		}
		wait()
		return nil
	})
	f.awaitRuns(4)
	f.must(first.Close())

	var running atomic.Int32
	f.provide(0, func(_ context.Context, req *client.Request) error {
		running.Add(1)
		defer running.Add(-1)
		time.Sleep(5 * time.Millisecond)
		if string(req.Payload) == "unlucky" && running.Load() != 1 {
			t.Error("the last attempt ran beside another message")
		}
		return nil
	})
	f.post("", numbered("m", 20)...)
	f.awaitMailbox(0, 0)
}

func TestSuspectsGoAheadOfABacklog(t *testing.T) {
	const suspects, backlog = 4, 400
	for name, keyed := range map[string]bool{"without keys": false, "with keys": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1)
			all := messages("", numbered("m", suspects+backlog)...)
			if keyed {
				for i := range all {
					all[i].OrderKey = string(all[i].Payload)
				}
			}
			f.must(errors.Join(f.shop.PostBatch(f.ctx, all)...))
			wait, _ := gate(t)
			first := f.provide(suspects, func(context.Context, *client.Request) error { wait(); return nil })
			f.awaitRuns(suspects)
			f.must(first.Close())

			// The backlog is slow for as long as a suspect is left.
			var retried, passed atomic.Int32
			f.provide(suspects, func(_ context.Context, req *client.Request) error {
				if req.Delivery.Attempt > 1 {
					retried.Add(1)
				} else if retried.Load() < suspects {
					passed.Add(1)
					time.Sleep(50 * time.Millisecond)
				}
				return nil
			})
			f.awaitMailbox(0, 0)
			if n := passed.Load(); n > backlog/2 {
				t.Errorf("%d of %d messages ran before the last suspect", n, backlog)
			}
		})
	}
}

func TestASuspectGivesUpItsTurnOnlyIfNoInstanceTakesCalls(t *testing.T) {
	for name, busy := range map[string]bool{"all are paused": false, "one is only busy": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1)
			f.post("", "first", "second")
			f.must(f.shop.Post(f.ctx, "mail", "other", []byte("other")))
			stuck, _ := gate(t)
			hang := func(context.Context, *client.Request) error { stuck(); return nil }
			dying := []*client.Client{f.provide(0, hang), f.provideService("other", 0, hang)}
			f.awaitRuns(3)
			f.must(errors.Join(dying[0].Close(), dying[1].Close()))

			// While one suspect runs, the instance is paused, or gets a call that takes its
			// only place next. So the service's other suspect has the turn, and must wait.
			awaitSetup, endSetup := gate(t)
			awaitEnd, endCall := gate(t)
			provider := f.provide(1, func(_ context.Context, req *client.Request) error {
				awaitSetup()
				if req.Delivery == nil {
					awaitEnd()
				}
				return nil
			})
			f.awaitRuns(4)
			f.must(f.provide(0, nil).SetWindow(f.ctx, 0))
			if busy {
				f.must(f.shop.Send(f.ctx, "mail", "send", []byte("call")))
				f.eventually(func() error {
					status, err := f.Admin().App(f.ctx, "mail")
					if err == nil && status.Queued == 0 {
						return errors.New("the call is not queued")
					}
					return err
				})
			} else {
				f.must(provider.SetWindow(f.ctx, 0))
			}
			endSetup()
			f.awaitMailbox(2, 0)

			f.provideService("other", 0, nil)
			if busy {
				time.Sleep(1500 * time.Millisecond) // longer than a suspect waits for a paused service
				endCall()
			} else {
				f.awaitMailbox(1, 0)
				f.must(provider.SetWindow(f.ctx, 1))
			}
			f.awaitMailbox(0, 0)
			if runs := f.ran(); (runs[len(runs)-1] == "other#2") != busy {
				t.Errorf("the runs were %q", runs)
			}
		})
	}
}
