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
	o := newOffice(t, 1)
	before := time.Now().Truncate(time.Millisecond)
	o.must(o.shop.Post(o.ctx, "mail", "send", []byte("hello"), client.OrderKey("k"), client.Header("trace", "7")))
	if b, err := o.shop.Backlog(o.ctx, "mail"); err != nil || b.Waiting != 1 || b.Online || b.Oldest.Before(before) {
		t.Fatalf("the backlog is %+v, %v", b, err)
	}
	o.must(o.Admin().RemoveApp(o.ctx, "shop"))

	got := make(chan *client.Request, 1)
	o.provide(0, func(_ context.Context, req *client.Request) error { got <- req; return nil })
	req := <-got
	d := req.Delivery
	if req.App != "shop" || req.OrderKey() != "k" || req.Header("trace") != "7" || req.Header("soe-message") != "" ||
		d.ID != 1 || d.Attempt != 1 || d.Posted.Before(before) {
		t.Errorf("the handler got %+v with %+v", req, d)
	}
	if m := o.await(0, 0); m.Delivered != 1 || m.Bytes != 0 || !m.Online {
		t.Errorf("the mailbox is %+v", m)
	}
}

func TestABacklogDoesNotFloodAReturningProvider(t *testing.T) {
	o := newOffice(t, 1)
	const window, backlog = 4, 3000
	o.post("", numbered("m", backlog)...)
	wait, open := gate(t)
	o.provide(window, func(context.Context, *client.Request) error { wait(); return nil })
	o.awaitRuns(window)

	// A live call takes its turn beside the backlog, not behind it.
	o.must(o.shop.Send(o.ctx, "mail", "send", []byte("live")))
	o.eventually(func() error {
		if app, err := o.Admin().App(o.ctx, "mail"); err != nil || app.InFlight != window || app.Queued != 1 {
			return fmt.Errorf("the router has %+v, %w", app.Stats, err)
		}
		return nil
	})
	open()
	o.await(0, 0)
	runs := o.ran()
	if at := slices.Index(runs, "live"); at < 0 || at > 500 || len(runs) != backlog+1 {
		t.Errorf("the live call ran at place %d of %d", at, len(runs))
	}
}

func TestAKeyWaitsForItsRetryAndGoesOnPastAParkedMessage(t *testing.T) {
	o := newOffice(t, 1)
	var mended atomic.Bool
	o.post("k", "a", "flaky", "b", "poison", "c")
	handle := func(_ context.Context, req *client.Request) error {
		if p := string(req.Payload); p == "poison" && !mended.Load() || p == "flaky" && req.Delivery.Attempt == 1 {
			return client.Errorf("no_such_user", "no one is called %s", p)
		}
		return nil
	}
	o.provide(0, handle)
	o.provide(0, handle)
	if m := o.await(0, 1); m.Failures != 4 || m.Delivered != 4 {
		t.Errorf("the mailbox is %+v", m)
	}
	o.wantRuns("a", "flaky", "flaky#2", "b", "poison", "poison#2", "poison#3", "c")
	parked := o.peek(admin.Selection{Parked: true})
	if m := parked[0]; m.ID != 4 || m.Failures != 3 || m.Reason != "no_such_user: no one is called poison" || m.Key != "k" || m.Service != "send" {
		t.Errorf("parked: %+v", parked)
	}

	mended.Store(true)
	if n, err := o.Admin().Retry(o.ctx, admin.Selection{App: "mail", IDs: []uint64{4}}, nil); n != 1 || err != nil {
		t.Fatalf("retried %d, %v", n, err)
	}
	o.await(0, 0)
	if runs := o.ran(); runs[len(runs)-1] != "poison" {
		t.Errorf("the runs are %q", runs)
	}
}

func TestBlockedKeysAndAnOfflineServiceHoldUpNothingElse(t *testing.T) {
	o := newOffice(t, 1)
	o.limit(admin.MailboxLimits{BackoffMS: time.Hour.Milliseconds()})
	offline := messages("free", numbered("x", 3000)...)
	for i := range offline {
		offline[i].Service = "print"
	}
	o.must(errors.Join(o.shop.PostBatch(o.ctx, offline)...))
	const blocked = 10
	for i := range blocked {
		o.post(fmt.Sprint("blocked", i), numbered("bad", 500)...)
	}
	o.post("free", numbered("good", 50)...)
	o.provide(0, func(_ context.Context, req *client.Request) error {
		if req.OrderKey() != "free" {
			return errors.New("not now")
		}
		return nil
	})
	o.await(3000+blocked*500, 0)
	if runs := o.ran(); len(runs) != blocked+50 {
		t.Errorf("%d runs", len(runs))
	}
	if first := o.peek(admin.Selection{Service: "send"})[0]; first.Failures != 1 {
		t.Errorf("the first message is %+v", first)
	}
}

func TestAFullMailboxRefusesWithoutBreakingTheOrder(t *testing.T) {
	o := newOffice(t, 1)
	o.limit(admin.MailboxLimits{MaxBytes: 1000})
	big := strings.Repeat("x", 600)
	o.AddApp("other")
	batch := append(messages("k", big+"1", big+"2", "small"), client.Message{App: "other", Service: "s"})
	results := o.shop.PostBatch(o.ctx, batch)
	if results[0] != nil || !errors.Is(results[1], client.ErrMailboxFull) || !errors.Is(results[2], client.ErrMailboxFull) || results[3] != nil {
		t.Fatalf("the results are %v", results)
	}
	if err := results[1]; client.MaybeRan(err) || !strings.Contains(err.Error(), `app "mail"`) || !strings.Contains(err.Error(), "of 1000 bytes") {
		t.Errorf("the refusal is %v", err)
	}
	o.limit(admin.MailboxLimits{MaxBytes: 2000, MaxMessages: 3})
	o.post("k", big+"2", "small")
	if err := o.shop.Post(o.ctx, "mail", "send", nil); !errors.Is(err, client.ErrMailboxFull) {
		t.Errorf("a fourth message gave %v", err)
	}
	o.provide(0, nil)
	o.await(0, 0)
	o.wantRuns(big+"1", big+"2", "small")
}

func TestAPostLargerThanTheWholeMailboxFailsAloneAndForGood(t *testing.T) {
	o := newOffice(t, 1)
	o.limit(admin.MailboxLimits{MaxBytes: 1000})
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
		if got := o.shop.PostBatch(o.ctx, messages("k", batch.payloads...)); !slices.EqualFunc(got, batch.want, errors.Is) {
			t.Fatalf("the results are %v, want %v", got, batch.want)
		}
	}
	o.provide(0, nil)
	o.await(0, 0)
	o.wantRuns(half, "a", "c")
}

func TestABadPostFailsAloneAndClearly(t *testing.T) {
	o := newOffice(t, 1)
	o.AddApp("secret")
	cfg := o.AddApp("narrow", "mail/send")
	narrow, err := client.Dial(o.ctx, cfg)
	o.must(err)
	defer narrow.Close()
	results := narrow.PostBatch(o.ctx, []client.Message{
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
	if err := o.shop.Post(o.ctx, "nobody", "send", nil); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("a post to no app gave %v", err)
	}
	if err := o.shop.Post(o.ctx, "mail", "send", nil, client.Instance(1)); !errors.Is(err, client.ErrBadRequest) {
		t.Errorf("a post to an instance gave %v", err)
	}
	if _, err := narrow.Backlog(o.ctx, "secret"); !errors.Is(err, client.ErrNotAuthorized) {
		t.Errorf("another's backlog gave %v", err)
	}
	if m := o.peek(admin.Selection{}); len(m) != 1 || m[0].Size != 4<<20 {
		t.Errorf("%d messages are stored", len(m))
	}
	o.provide(0, nil)
	o.await(0, 0)
}

func TestOldMessagesAreParkedAndCanBeRetriedInOrderOrPurged(t *testing.T) {
	o := newOffice(t, 1)
	payloads := numbered("m", 2500)
	o.post("k", payloads...)
	o.limit(admin.MailboxLimits{MaxAgeMS: 1})
	o.await(0, 2500)
	o.limit(admin.MailboxLimits{MaxAgeMS: time.Hour.Milliseconds(), MaxMessages: 2500})
	if err := o.shop.Post(o.ctx, "mail", "send", nil); !errors.Is(err, client.ErrMailboxFull) {
		t.Errorf("parked messages did not count: %v", err)
	}
	if m := o.peek(admin.Selection{Parked: true, IDs: []uint64{2400}}); len(m) != 1 || !strings.HasPrefix(m[0].Reason, "expired") || string(m[0].Payload) != "m2399" {
		t.Errorf("message 2400 is %+v", m)
	}
	if n, err := o.Admin().Purge(o.ctx, admin.Selection{App: "mail", Parked: true, IDs: []uint64{1, 2}}, nil); n != 2 || err != nil {
		t.Fatalf("purged %d, %v", n, err)
	}
	if n, err := o.Admin().Retry(o.ctx, admin.Selection{App: "mail"}, nil); n != 2498 || err != nil {
		t.Fatalf("retried %d, %v", n, err)
	}
	o.provide(0, nil)
	o.await(0, 0)
	o.wantRuns(payloads[2:]...)
}

func TestAMessageExpiresAtAPausedProviderToo(t *testing.T) {
	o := newOffice(t, 1)
	provider := o.provide(0, nil)
	o.must(provider.SetWindow(o.ctx, 0))
	o.limit(admin.MailboxLimits{MaxAgeMS: 300})
	o.post("k", "a", "b")
	o.await(0, 2)
	o.limit(admin.MailboxLimits{MaxAgeMS: time.Hour.Milliseconds()})
	o.must(provider.SetWindow(o.ctx, 1))
	o.post("k", "c")
	o.await(0, 2)
	o.wantRuns("c")
}

func TestPurgingCancelsTheHandlerAndSparesLaterPosts(t *testing.T) {
	o := newOffice(t, 1)
	o.post("k", numbered("m", 3000)...)
	o.provide(0, func(ctx context.Context, req *client.Request) error {
		if string(req.Payload) != "later" {
			<-ctx.Done()
		}
		return ctx.Err()
	})
	o.awaitRuns(1)
	posted := false
	n, err := o.Admin().Purge(o.ctx, admin.Selection{App: "mail"}, func(int) {
		if !posted {
			posted = true
			o.post("k", "later")
		}
	})
	if n != 3000 || err != nil {
		t.Fatalf("purged %d, %v", n, err)
	}
	if m := o.await(0, 0); m.Delivered != 1 {
		t.Errorf("the mailbox is %+v", m)
	}
}

func TestAHandlerThatOverrunsFailsItsAttempt(t *testing.T) {
	o := newOffice(t, 1)
	o.limit(admin.MailboxLimits{TimeoutMS: 50})
	o.post("k", "slow")
	o.provide(0, func(ctx context.Context, _ *client.Request) error { <-ctx.Done(); return ctx.Err() })
	o.await(0, 1)
	if m := o.peek(admin.Selection{Parked: true})[0]; m.Failures != 3 || !strings.HasPrefix(m.Reason, "deadline") {
		t.Errorf("parked: %+v", m)
	}
}

func TestTheMessageOfALostProviderGoesToTheNextInOrder(t *testing.T) {
	o := newOffice(t, 1)
	o.post("k", "first", "second")
	wait, _ := gate(t)
	lost := o.provide(0, func(context.Context, *client.Request) error { wait(); return nil })
	o.awaitRuns(1)
	session := lost.Status().Session
	lost.Close()
	_ = o.Admin().Kick(o.ctx, session) // it may have logged out
	o.provide(0, nil)
	o.await(0, 0)
	o.wantRuns("first", "first#2", "second")
}

func TestRemovingAnAppEmptiesItsMailboxForTheNextWithItsID(t *testing.T) {
	o := newOffice(t, 1)
	o.post("k", "old")
	app, err := o.Admin().App(o.ctx, "mail")
	o.must(err)
	o.must(o.Admin().RemoveApp(o.ctx, "mail"))
	_, err = o.Admin().PutApps(o.ctx, app.App)
	o.must(err)
	o.provide(0, nil)
	o.post("k", "new")
	o.await(0, 0)
	o.wantRuns("new")
}
