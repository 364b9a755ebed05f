package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

func TestAMessageWaitsForAServiceThatWasNeverOnline(t *testing.T) {
	f := newFixture(t, 1)
	before := time.Now().Truncate(time.Millisecond)
	f.must(f.shop.Post(f.ctx, "mail", "send", []byte("hello"), client.OrderKey("k"), client.Header("trace", "7")))
	if b, err := f.shop.Backlog(f.ctx, "mail"); err != nil || b.Waiting != 1 || b.Online || b.Oldest.Before(before) {
		t.Fatalf("the backlog is %+v, %v", b, err)
	}
	f.must(f.Admin().RemoveApp(f.ctx, "shop"))

	got := make(chan *client.Request, 1)
	f.provide(0, func(_ context.Context, req *client.Request) error { got <- req; return nil })
	req := <-got
	d := req.Delivery
	if req.App != "shop" || req.OrderKey() != "k" || req.Header("trace") != "7" || req.Header("soe-message") != "" ||
		d.ID != 1 || d.Attempt != 1 || d.Posted.Before(before) {
		t.Errorf("the handler got %+v with %+v", req, d)
	}
	if m := f.awaitMailbox(0, 0); m.Delivered != 1 || m.Bytes != 0 || !m.Online {
		t.Errorf("the mailbox is %+v", m)
	}
}

func TestABacklogDoesNotFloodAReturningProvider(t *testing.T) {
	f := newFixture(t, 1)
	const window, backlog = 4, 3000
	f.post("", numbered("m", backlog)...)
	wait, open := gate(t)
	f.provide(window, func(context.Context, *client.Request) error { wait(); return nil })
	f.awaitRuns(window)

	// A live call takes its turn beside the backlog, not behind it.
	f.must(f.shop.Send(f.ctx, "mail", "send", []byte("live")))
	f.eventually(func() error {
		if app, err := f.Admin().App(f.ctx, "mail"); err != nil || app.InFlight != window || app.Queued != 1 {
			return fmt.Errorf("the router has %+v, %w", app.Stats, err)
		}
		return nil
	})
	open()
	f.awaitMailbox(0, 0)
	runs := f.ran()
	if at := slices.Index(runs, "live"); at < 0 || at > 500 || len(runs) != backlog+1 {
		t.Errorf("the live call ran at place %d of %d", at, len(runs))
	}
}

func TestAKeyWaitsForItsRetryAndGoesOnPastAParkedMessage(t *testing.T) {
	f := newFixture(t, 1)
	var fixed atomic.Bool
	f.post("k", "a", "flaky", "b", "poison", "c")
	handle := func(_ context.Context, req *client.Request) error {
		if p := string(req.Payload); p == "poison" && !fixed.Load() || p == "flaky" && req.Delivery.Attempt == 1 {
			return client.Errorf("no_such_user", "no one is called %s", p)
		}
		return nil
	}
	f.provide(0, handle)
	f.provide(0, handle)
	if m := f.awaitMailbox(0, 1); m.Failures != 4 || m.Delivered != 4 {
		t.Errorf("the mailbox is %+v", m)
	}
	f.wantRuns("a", "flaky", "flaky#2", "b", "poison", "poison#2", "poison#3", "c")
	parked := f.peek(admin.Selection{Parked: true})
	if m := parked[0]; m.ID != 4 || m.Failures != 3 || m.Reason != "no_such_user: no one is called poison" || m.Key != "k" || m.Service != "send" {
		t.Errorf("parked: %+v", parked)
	}

	fixed.Store(true)
	if n, err := f.Admin().Retry(f.ctx, admin.Selection{App: "mail", IDs: []uint64{4}}, nil); n != 1 || err != nil {
		t.Fatalf("retried %d, %v", n, err)
	}
	f.awaitMailbox(0, 0)
	if runs := f.ran(); runs[len(runs)-1] != "poison" {
		t.Errorf("the runs are %q", runs)
	}
}

func TestBlockedKeysAndAnOfflineServiceHoldUpNothingElse(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{BackoffMS: time.Hour.Milliseconds()})
	offline := messages("free", numbered("x", 3000)...)
	for i := range offline {
		offline[i].Service = "print"
	}
	f.must(errors.Join(f.shop.PostBatch(f.ctx, offline)...))
	const blocked = 10
	for i := range blocked {
		f.post(fmt.Sprint("blocked", i), numbered("bad", 500)...)
	}
	f.post("free", numbered("good", 50)...)
	f.provide(0, func(_ context.Context, req *client.Request) error {
		if req.OrderKey() != "free" {
			return errors.New("not now")
		}
		return nil
	})
	f.awaitMailbox(3000+blocked*500, 0)
	if runs := f.ran(); len(runs) != blocked+50 {
		t.Errorf("%d runs", len(runs))
	}
	if first := f.peek(admin.Selection{Service: "send"})[0]; first.Failures != 1 {
		t.Errorf("the first message is %+v", first)
	}
}

func TestAFullMailboxRefusesWithoutBreakingTheOrder(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{MaxBytes: 1000})
	big := strings.Repeat("x", 600)
	f.AddApp("other")
	batch := append(messages("k", big+"1", big+"2", "small"), client.Message{App: "other", Service: "s"})
	results := f.shop.PostBatch(f.ctx, batch)
	if results[0] != nil || !errors.Is(results[1], client.ErrMailboxFull) || !errors.Is(results[2], client.ErrMailboxFull) || results[3] != nil {
		t.Fatalf("the results are %v", results)
	}
	if err := results[1]; client.MaybeRan(err) || !strings.Contains(err.Error(), `app "mail"`) || !strings.Contains(err.Error(), "of 1000 bytes") {
		t.Errorf("the refusal is %v", err)
	}
	f.setLimits(admin.MailboxLimits{MaxBytes: 2000, MaxMessages: 3})
	f.post("k", big+"2", "small")
	if err := f.shop.Post(f.ctx, "mail", "send", nil); !errors.Is(err, client.ErrMailboxFull) {
		t.Errorf("a fourth message gave %v", err)
	}
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
	f.wantRuns(big+"1", big+"2", "small")
}

func TestAPostLargerThanTheWholeMailboxFailsAloneAndForGood(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{MaxBytes: 1000})
	half, huge := strings.Repeat("x", 600), strings.Repeat("x", 1000)
	for _, batch := range []struct {
		payloads []string
		want     []error
	}{
		{[]string{half, huge, "a"}, []error{nil, client.ErrTooLarge, nil}},
		// It does not end a run of refusals, and takes none over from the batch before.
		{[]string{half, huge, "b"}, []error{client.ErrMailboxFull, client.ErrTooLarge, client.ErrMailboxFull}},
		{[]string{huge, "c"}, []error{client.ErrTooLarge, nil}},
	} {
		if got := f.shop.PostBatch(f.ctx, messages("k", batch.payloads...)); !slices.EqualFunc(got, batch.want, errors.Is) {
			t.Fatalf("the results are %v, want %v", got, batch.want)
		}
	}
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
	f.wantRuns(half, "a", "c")
}

func TestABadPostFailsAloneAndClearly(t *testing.T) {
	f := newFixture(t, 1)
	f.AddApp("secret")
	cfg := f.AddApp("narrow", "mail/send")
	narrow, err := client.Dial(f.ctx, cfg)
	f.must(err)
	defer narrow.Close()
	results := narrow.PostBatch(f.ctx, []client.Message{
		{App: "mail", Service: "send", Payload: make([]byte, 5<<20)},
		{App: "mail", Service: "erase"},
		{App: "secret", Service: "send"},
		{App: "mail", Service: "send", OrderKey: strings.Repeat("k", 256)},
		{App: "mail", Service: "send", Headers: map[string]string{"h": strings.Repeat("v", 65400)}},
		{App: "mail", Service: "send", Payload: make([]byte, 4<<20)},
	})
	for i, want := range []error{client.ErrTooLarge, client.ErrNotAuthorized, client.ErrNotAuthorized, client.ErrBadRequest, client.ErrTooLarge, nil} {
		if !errors.Is(results[i], want) || want != nil && client.MaybeRan(results[i]) {
			t.Errorf("message %d gave %v, want %v", i, results[i], want)
		}
	}
	if err := f.shop.Post(f.ctx, "nobody", "send", nil); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("a post to no app gave %v", err)
	}
	if err := f.shop.Post(f.ctx, "mail", "send", nil, client.Instance(1)); !errors.Is(err, client.ErrBadRequest) {
		t.Errorf("a post to an instance gave %v", err)
	}
	if _, err := narrow.Backlog(f.ctx, "secret"); !errors.Is(err, client.ErrNotAuthorized) {
		t.Errorf("another's backlog gave %v", err)
	}
	if m := f.peek(admin.Selection{}); len(m) != 1 || m[0].Size != 4<<20 {
		t.Errorf("%d messages are stored", len(m))
	}
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
}

func TestOldMessagesAreParkedAndCanBeRetriedInOrderOrPurged(t *testing.T) {
	f := newFixture(t, 1)
	payloads := numbered("m", 2500)
	f.post("k", payloads...)
	f.setLimits(admin.MailboxLimits{MaxAgeMS: 1})
	f.awaitMailbox(0, 2500)
	f.setLimits(admin.MailboxLimits{MaxAgeMS: time.Hour.Milliseconds(), MaxMessages: 2500})
	if err := f.shop.Post(f.ctx, "mail", "send", nil); !errors.Is(err, client.ErrMailboxFull) {
		t.Errorf("parked messages did not count: %v", err)
	}
	if m := f.peek(admin.Selection{Parked: true, IDs: []uint64{2400}}); len(m) != 1 || !strings.HasPrefix(m[0].Reason, "expired") || string(m[0].Payload) != "m2399" {
		t.Errorf("message 2400 is %+v", m)
	}
	if n, err := f.Admin().Purge(f.ctx, admin.Selection{App: "mail", Parked: true, IDs: []uint64{1, 2}}, nil); n != 2 || err != nil {
		t.Fatalf("purged %d, %v", n, err)
	}
	if n, err := f.Admin().Retry(f.ctx, admin.Selection{App: "mail"}, nil); n != 2498 || err != nil {
		t.Fatalf("retried %d, %v", n, err)
	}
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
	f.wantRuns(payloads[2:]...)
}

func TestAMessageExpiresAtAPausedProviderToo(t *testing.T) {
	f := newFixture(t, 1)
	provider := f.provide(0, nil)
	f.must(provider.SetWindow(f.ctx, 0))
	f.setLimits(admin.MailboxLimits{MaxAgeMS: 300})
	f.post("k", "a", "b")
	f.awaitMailbox(0, 2)
	f.setLimits(admin.MailboxLimits{MaxAgeMS: time.Hour.Milliseconds()})
	f.must(provider.SetWindow(f.ctx, 1))
	f.post("k", "c")
	f.awaitMailbox(0, 2)
	f.wantRuns("c")
}

func TestPurgingCancelsTheHandlerAndSparesLaterPosts(t *testing.T) {
	f := newFixture(t, 1)
	f.post("k", numbered("m", 3000)...)
	f.provide(0, func(ctx context.Context, req *client.Request) error {
		if string(req.Payload) != "later" {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	f.awaitRuns(1)
	posted := false
	n, err := f.Admin().Purge(f.ctx, admin.Selection{App: "mail"}, func(int) {
		if !posted {
			posted = true
			f.post("k", "later")
		}
	})
	if n != 3000 || err != nil {
		t.Fatalf("purged %d, %v", n, err)
	}
	if m := f.awaitMailbox(0, 0); m.Delivered != 1 {
		t.Errorf("the mailbox is %+v", m)
	}
}

func TestAHandlerThatOverrunsFailsItsAttempt(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{TimeoutMS: 50})
	f.post("k", "slow")
	f.provide(0, func(ctx context.Context, _ *client.Request) error { <-ctx.Done(); return ctx.Err() })
	f.awaitMailbox(0, 1)
	if m := f.peek(admin.Selection{Parked: true})[0]; m.Failures != 3 || !strings.HasPrefix(m.Reason, "deadline") {
		t.Errorf("parked: %+v", m)
	}
}

func TestTheMessageOfALostProviderGoesToTheNextInOrder(t *testing.T) {
	f := newFixture(t, 1)
	f.post("k", "first", "second")
	wait, _ := gate(t)
	lost := f.provide(0, func(context.Context, *client.Request) error { wait(); return nil })
	f.awaitRuns(1)
	session := lost.Status().Session
	lost.Close()
	_ = f.Admin().Kick(f.ctx, session) // it may have logged out
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
	f.wantRuns("first", "first#2", "second")
}

func TestRemovingAnAppEmptiesItsMailboxForTheNextWithItsID(t *testing.T) {
	f := newFixture(t, 1)
	f.post("k", "old")
	app, err := f.Admin().App(f.ctx, "mail")
	f.must(err)
	f.must(f.Admin().RemoveApp(f.ctx, "mail"))
	_, err = f.Admin().PutApps(f.ctx, app.App)
	f.must(err)
	f.provide(0, nil)
	f.post("k", "new")
	f.awaitMailbox(0, 0)
	f.wantRuns("new")
}
