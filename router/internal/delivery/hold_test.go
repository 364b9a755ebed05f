package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// failing returns a handler that fails one payload for as long as broken is set.
func failing(payload string, broken *atomic.Bool) func(context.Context, *client.Request) error {
	broken.Store(true)
	return func(_ context.Context, req *client.Request) error {
		if broken.Load() && string(req.Payload) == payload {
			return errors.New("the price list is locked")
		}
		return nil
	}
}

func (f *fixture) retry(ids ...uint64) {
	f.t.Helper()
	_, err := f.Admin().Retry(f.ctx, admin.Selection{App: "mail", IDs: ids}, nil)
	f.must(err)
}

func TestARetryLeavesAStalePriceUnlessTheKeyIsHeld(t *testing.T) {
	f := newFixture(t, 3)
	f.setLimits(admin.MailboxLimits{Attempts: 2})
	var broken atomic.Bool
	f.provide(0, failing("100", &broken))
	f.post("tea", "100", "90")
	f.awaitMailbox(0, 1)
	broken.Store(false)
	f.retry()
	f.awaitMailbox(0, 0)
	stale := []string{"100", "100#2", "90", "100"}
	f.wantRuns(stale...)

	f.setLimits(admin.MailboxLimits{HoldKey: new(true)})
	broken.Store(true)
	f.post("tea", "100", "90")
	f.awaitMailbox(1, 1)
	f.Stop(f.Leader())
	f.post("tea", "80")
	f.post("coffee", "7")
	if m := f.awaitMailbox(2, 1); m.HeldKeys != 1 || m.Limits.Attempts != 2 {
		t.Errorf("the mailbox is %+v", m)
	}
	holder, held := f.peek(admin.Selection{Parked: true})[0], f.peek(admin.Selection{})
	if !holder.HoldsKey || held[0].HeldBy != holder.ID || held[1].HeldBy != holder.ID {
		t.Errorf("%+v holds %+v", holder, held)
	}
	broken.Store(false)
	f.retry()
	f.awaitMailbox(0, 0)
	f.wantRuns(append(stale, "100", "100#2", "7", "100", "90", "80")...)
}

// The key has more messages than a queue of an endpoint passes over for a key that is only busy.
func TestAHeldKeyOfAnEndpointHoldsUpNoOtherAndGoesOnAfterAPurge(t *testing.T) {
	f := newFixture(t, 1)
	_, err := f.Admin().SetMailboxLimits(f.ctx, "ada@mail", admin.MailboxLimits{Attempts: 1, HoldKey: new(true)})
	f.must(err)
	const behind = 9000
	payloads := numbered("m", 1+behind)
	batch := append(messages("k", payloads...), messages("other", "free")...)
	for i := range batch {
		batch[i].App = "ada@mail"
	}
	f.must(errors.Join(f.shop.PostBatch(f.ctx, batch)...))
	ada := f.mail
	ada.App = "ada@mail"
	f.start(ada, "send", "", failing("m0", new(atomic.Bool)))
	f.awaitMailbox(behind, 1)
	for _, address := range []string{"mail", "*@mail", "ada@mail", "bob@mail"} {
		if m, err := f.Admin().Mailbox(f.ctx, address); err != nil || (m.HeldKeys == 1) == (address == "bob@mail") {
			t.Errorf("%s has %d held keys: %v", address, m.HeldKeys, err)
		}
	}

	// All but ten go first, which keeps the test short.
	var ids []uint64
	for id := uint64(12); id <= 1+behind; id++ {
		ids = append(ids, id)
	}
	_, err = f.Admin().Purge(f.ctx, admin.Selection{App: "ada@mail", IDs: ids}, nil)
	f.must(err)
	f.wantRuns("m0", "free")
	_, err = f.Admin().Purge(f.ctx, admin.Selection{App: "ada@mail", Parked: true}, nil)
	f.must(err)
	f.awaitMailbox(0, 0)
	f.wantRuns(append([]string{"m0", "free"}, payloads[1:11]...)...)
}

func TestMessagesThatExpireBehindAHolderAreRetriedInOrder(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{MaxAgeMS: 1, HoldKey: new(true)})
	f.post("k", "a", "b", "c")
	f.awaitMailbox(0, 3)
	// Turning the setting off leaves the holds that there are.
	f.setLimits(admin.MailboxLimits{MaxAgeMS: 1e9, HoldKey: new(false)})
	f.provide(0, nil)
	f.post("k", "d")
	f.post("other", "free")
	f.awaitMailbox(1, 3)
	f.retry(3)
	f.retry(1)
	f.awaitMailbox(2, 1)
	f.wantRuns("free", "a")
	f.retry(2)
	f.awaitMailbox(0, 0)
	f.wantRuns("free", "a", "b", "c", "d")
}

func TestAMailboxChoosesItsAttempts(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{Attempts: 5, BackoffMS: 1})
	f.provide(0, failing("a", new(atomic.Bool)))
	f.post("", "a")
	f.awaitMailbox(0, 1)
	f.wantRuns("a", "a#2", "a#3", "a#4", "a#5")
	for _, attempts := range []int{-1, 101} {
		_, err := f.Admin().SetMailboxLimits(f.ctx, "mail", admin.MailboxLimits{Attempts: attempts})
		if !errors.Is(err, client.ErrBadRequest) || !strings.Contains(fmt.Sprint(err), "between 1 and 100") {
			t.Errorf("%d attempts gave %v", attempts, err)
		}
	}
	if !slices.ContainsFunc(f.peek(admin.Selection{Parked: true}), func(m admin.Message) bool { return m.Failures == 5 && !m.HoldsKey }) {
		t.Error("the parked message does not show its five failures")
	}
}
