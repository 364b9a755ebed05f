package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// soon is the shortest time before a fallback.
const soon = 100 * time.Millisecond

// logIn starts the endpoint NAME@mail. It records each run of its service send as
// "NAME:PAYLOAD", with "#attempt" after the first, and then calls handle, which may be nil.
func (f *fixture) logIn(name string, handle func(context.Context, *client.Request) error) *client.Client {
	f.t.Helper()
	cfg := f.Endpoint(name + "@mail")
	cfg.Grace = time.Second
	return f.start(cfg, "send", name+":", handle)
}

// providePush starts the app push. It records each run as "push:PAYLOAD", and the address
// that the message was for after that.
func (f *fixture) providePush() {
	mux := client.NewMux()
	mux.Handle("notify", func(_ context.Context, req *client.Request) ([]byte, error) {
		f.record(fmt.Sprintf("push:%s for %s from %s", req.Payload, req.Delivery.For, req.Caller()))
		return nil, nil
	})
	f.Dial("push", mux)
}

func (f *fixture) postTo(name, payload string, options ...client.CallOption) {
	f.t.Helper()
	f.must(f.shop.Post(f.ctx, name+"@mail", "send", []byte(payload), options...))
}

func toPush(after time.Duration) client.CallOption { return client.Fallback("push", "notify", after) }

func (f *fixture) mailbox(address string) admin.Mailbox {
	f.t.Helper()
	m, err := f.Admin().Mailbox(f.ctx, address)
	f.must(err)
	return m
}

func (f *fixture) limit(address string, limits admin.MailboxLimits) {
	f.t.Helper()
	_, err := f.Admin().SetMailboxLimits(f.ctx, address, limits)
	f.must(err)
}

func (f *fixture) wantError(err, want error, text string) {
	f.t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), text) {
		f.t.Errorf("got the error %v, want %v with %q", err, want, text)
	}
}

func TestAnEndpointThatIsAwayHoldsUpNoOther(t *testing.T) {
	f := newFixture(t, 1)
	f.limit("*@mail", admin.MailboxLimits{MaxMessages: 2})
	f.limit("bob@mail", admin.MailboxLimits{MaxMessages: 3, MaxBytes: 1000})
	for _, name := range []string{"ada@example.com", "bob"} {
		f.postTo(name, "1", client.OrderKey("k"))
		f.postTo(name, "2", client.OrderKey("k"))
	}
	f.wantError(f.shop.Post(f.ctx, "ada@example.com@mail", "send", nil), client.ErrMailboxFull, `"ada@example.com@mail" is full: it has 2 of 2 messages`)
	f.wantError(f.shop.Post(f.ctx, "bob@mail", "send", make([]byte, 1000)), client.ErrTooLarge, `"bob@mail"`)
	f.postTo("bob", "3", client.OrderKey("k"))
	f.post("k", "own")

	f.logIn("bob", nil)
	f.awaitMailbox(3, 0)
	f.provide(0, nil)
	f.awaitMailbox(2, 0)
	f.postTo("bob", "4")
	f.awaitRuns(5)
	backlog, err := f.shop.Backlog(f.ctx, "ada@example.com@mail")
	if err != nil || backlog.Waiting != 2 || backlog.MaxMessages != 2 || backlog.Online || backlog.Oldest.IsZero() {
		t.Errorf("the backlog is %+v, %v", backlog, err)
	}
	f.logIn("ada@example.com", nil)
	if m := f.awaitMailbox(0, 0); m.Failures != 0 || m.Endpoints != 0 || m.Refused != 2 {
		t.Errorf("the mailbox is %+v", m)
	}
	f.wantRuns("bob:1", "bob:2", "bob:3", "own", "bob:4", "ada@example.com:1", "ada@example.com:2")

	f.setLimits(admin.MailboxLimits{MaxMessages: 1})
	f.postTo("eve", "1")
	f.wantError(f.shop.Post(f.ctx, "joe@mail", "send", nil), client.ErrMailboxFull, `the mailbox of app "mail" is full`)
}

func TestAnEndpointIsToldThatItHasPostedItsShare(t *testing.T) {
	f := newFixture(t, 1)
	f.setLimits(admin.MailboxLimits{MaxMessages: 4, MaxBytes: 100_000})
	eve := f.Dial("eve@chat", nil)
	f.wantError(eve.Post(f.ctx, "mail", "send", make([]byte, 60_000)), client.ErrTooLarge, "half of the whole mailbox")
	results := eve.PostBatch(f.ctx, messages("", "1", "2", "3"))
	f.must(errors.Join(results[:2]...))
	f.wantError(results[2], client.ErrMailboxFull, `its share of the mailbox of app "mail"`)
	f.must(f.Dial("ann@chat", nil).Post(f.ctx, "mail", "send", nil))
	f.provide(0, nil)
	f.awaitMailbox(0, 0)
	f.must(eve.Post(f.ctx, "mail", "send", nil))
}

func TestAMessageThatIsNotTakenInTimeFallsBack(t *testing.T) {
	f := newFixture(t, 1)
	f.providePush()
	wait, open := gate(t)
	f.logIn("slow", func(context.Context, *client.Request) error { wait(); return nil })
	f.postTo("slow", "started", toPush(time.Second))
	f.awaitRuns(1)
	paused := f.logIn("paused", nil)
	f.must(paused.SetWindow(f.ctx, 0))
	f.postTo("paused", "held", toPush(soon))
	f.awaitRuns(2)
	f.logIn("broken", func(context.Context, *client.Request) error { return errors.New("no") })
	f.postTo("broken", "bad", toPush(time.Hour))
	f.awaitRuns(6)

	// This one is due after the message that slow is still working on.
	f.must(f.Dial("ann@chat", nil).Post(f.ctx, "away@mail", "send", []byte("hello"), toPush(time.Second)))
	f.awaitRuns(7)
	open()
	f.must(paused.SetWindow(f.ctx, 1))
	f.logIn("away", nil)
	if m := f.awaitMailbox(0, 0); m.FellBack != 3 || m.Delivered != 1 {
		t.Errorf("the mailbox is %+v", m)
	}
	f.wantRuns("slow:started", "push:held for paused@mail from shop", "broken:bad", "broken:bad#2", "broken:bad#3",
		"push:bad for broken@mail from shop", "push:hello for away@mail from ann@chat")
}

func TestAFallbackIsCheckedAtThePostAndParksWhatItCannotTake(t *testing.T) {
	f := newFixture(t, 1)
	f.AddApp("push")
	f.AddApp("gone")
	narrow := f.start(f.AddApp("narrow", "mail", "push/other"), "none", "", nil)
	f.wantError(narrow.Post(f.ctx, "ada@mail", "send", nil, toPush(soon)), client.ErrNotAuthorized, "push")

	f.limit("push", admin.MailboxLimits{MaxMessages: 1})
	f.postTo("ada", "fits", toPush(soon))
	f.postTo("ada", "no room", toPush(soon))
	f.postTo("bob", "no app", client.Fallback("gone", "notify", time.Second))
	f.must(f.Admin().RemoveApp(f.ctx, "gone"))
	f.awaitMailbox(0, 2)
	if got := f.peek(admin.Selection{Parked: true}); !strings.HasPrefix(got[0].Reason, "mailbox_full") || got[0].Fallback != "push/notify" ||
		!strings.HasPrefix(got[1].Reason, "no_service") {
		t.Errorf("the parked messages are %+v", got)
	}
	f.providePush()
	f.eventually(func() error {
		if m := f.mailbox("push"); m.Waiting > 0 {
			return fmt.Errorf("the fallback has %+v", m)
		}
		return nil
	})
	_, err := f.Admin().Retry(f.ctx, admin.Selection{App: "ada@mail"}, nil)
	f.must(err)
	f.awaitRuns(2)
	f.wantRuns("push:fits for ada@mail from shop", "push:no room for ada@mail from shop")
}

func TestAnAdminCanSingleOutAnEndpoint(t *testing.T) {
	f := newFixture(t, 1)
	f.AddApp("push")
	f.limit("*@mail", admin.MailboxLimits{MaxAgeMS: 1})
	f.limit("ada@mail", admin.MailboxLimits{MaxAgeMS: time.Hour.Milliseconds()})
	f.limit("cy@mail", admin.MailboxLimits{MaxAgeMS: 2})
	f.limit("dee@mail", admin.MailboxLimits{MaxMessages: 7})
	f.must(f.Dial("ann@chat", nil).Post(f.ctx, "ada@mail", "send", []byte("a1"), toPush(time.Hour)))
	f.postTo("bob", "b1")
	f.postTo("ada", "a2")
	f.postTo("cy", "c1")
	f.post("", "own")
	f.awaitMailbox(3, 2)

	payloads := func(which admin.Selection) (all []string) {
		for query := (admin.MessageQuery{Selection: which, Limit: 1}); ; {
			page, err := f.Admin().Peek(f.ctx, query)
			f.must(err)
			for _, m := range page.Messages {
				all = append(all, m.Endpoint+":"+string(m.Payload))
			}
			if page.Cursor == "" {
				return slices.Sorted(slices.Values(all))
			}
			query.Cursor = page.Cursor
		}
	}
	for want, which := range map[string]admin.Selection{
		"[:own ada:a1 ada:a2]": {App: "mail", Service: "send"},
		"[ada:a1 ada:a2]":      {App: "*@mail"},
		"[ada:a2]":             {App: "ada@mail", IDs: []uint64{2, 3}},
		"[bob:b1]":             {App: "bob@mail", Parked: true},
		"[bob:b1 cy:c1]":       {App: "*@mail", Parked: true},
		"[]":                   {App: "nobody@mail"},
	} {
		if got := fmt.Sprint(payloads(which)); got != want {
			t.Errorf("%+v has %s, want %s", which, got, want)
		}
	}
	if m := f.peek(admin.Selection{IDs: []uint64{1}})[0]; m.From != "chat" || m.FromEndpoint != "ann" || m.Fallback != "push/notify" || m.FallbackAt.Sub(m.Posted) != time.Hour {
		t.Errorf("the first message is %+v", m)
	}

	var listed []string
	for after, more := "", true; more; {
		var page []admin.Mailbox
		var err error
		page, more, err = f.Admin().EndpointMailboxes(f.ctx, "mail", after, 3)
		f.must(err)
		for _, m := range page {
			after, listed = strings.TrimSuffix(m.App, "@mail"), append(listed, fmt.Sprint(m.App, " ", m.Waiting, m.Parked, m.Limits.MaxMessages))
		}
	}
	if want := []string{"ada@mail 2 0 50000", "bob@mail 0 1 50000", "cy@mail 0 1 50000", "dee@mail 0 0 7"}; !slices.Equal(listed, want) {
		t.Errorf("the list is %q", listed)
	}
	if all := f.mailbox("*@mail"); all.Waiting != 2 || all.Parked != 2 || all.Endpoints != 3 || all.Limits.MaxAgeMS != 1 || all.Services[0].Waiting != 2 {
		t.Errorf("all endpoints have %+v", all)
	}

	// Without a limit of its own, ada's messages are too old.
	_, err := f.Admin().ResetMailboxLimits(f.ctx, "ada@mail")
	f.must(err)
	f.awaitMailbox(1, 3)
	_, err = f.Admin().ResetMailboxLimits(f.ctx, "*@mail")
	f.must(err)
	retried, retryErr := f.Admin().Retry(f.ctx, admin.Selection{App: "bob@mail"}, nil)
	purged, purgeErr := f.Admin().Purge(f.ctx, admin.Selection{App: "cy@mail", Parked: true}, nil)
	if retried != 1 || purged != 1 || f.mailbox("push").Waiting != 1 {
		t.Errorf("%d were retried and %d purged: %v, %v", retried, purged, retryErr, purgeErr)
	}
	f.logIn("bob", nil)
	f.awaitMailbox(1, 1)
	f.wantRuns("bob:b1")

	_, err = f.Admin().ResetMailboxLimits(f.ctx, "mail")
	f.wantError(err, client.ErrBadRequest, "NAME@APP")
	_, err = f.Admin().Mailbox(f.ctx, "a b@mail")
	f.wantError(err, client.ErrBadRequest, "endpoint name")
}

func TestAnEndpointKnowsOnlyItsOwnBacklogUnlessItMayList(t *testing.T) {
	f := newFixture(t, 1)
	chat := f.AddApp("chat", "chat")
	for _, c := range []struct {
		spec    client.KeySpec
		allowed string
	}{
		{client.KeySpec{}, "ann@chat chat"},
		{client.KeySpec{List: true}, "ann@chat bob@chat chat"},
		{client.KeySpec{MayCall: []string{"mail"}}, "ann@chat"},
	} {
		c.spec.Address, c.spec.Expires = "ann@chat", time.Now().Add(time.Hour)
		key, err := client.NewEndpointKey(chat.Key, c.spec)
		f.must(err)
		ann := f.start(client.Config{Seeds: chat.Seeds, Key: key}, "none", "", nil)
		var allowed []string
		for _, address := range []string{"ann@chat", "bob@chat", "chat", "ann@mail", "mail"} {
			if _, err := ann.Backlog(f.ctx, address); err == nil {
				allowed = append(allowed, address)
			} else {
				f.wantError(err, client.ErrNotAuthorized, "")
			}
		}
		if got := strings.Join(allowed, " "); got != c.allowed {
			t.Errorf("with %+v it knows %q", c.spec, got)
		}
	}
}

func TestTheBacklogAlertIsForEachEndpoint(t *testing.T) {
	f := newFixture(t, 1)
	batch := slices.Repeat([]client.Message{{App: "ada@mail", Service: "send"}}, 20_000)
	f.must(errors.Join(f.shop.PostBatch(f.ctx, append(batch, client.Message{App: "bob@mail", Service: "send"}))...))
	awaitAlerts := func(want string) {
		f.eventually(func() error {
			alerts, err := f.Admin().Alerts(f.ctx)
			got := ""
			for _, a := range alerts {
				got += a.App + " " + a.Kind
			}
			if got != want {
				return fmt.Errorf("the alerts are %+v, %w", alerts, err)
			}
			return err
		})
	}
	awaitAlerts("ada@mail mailbox_backlog")
	f.logIn("ada", nil)
	awaitAlerts("")
	f.awaitMailbox(1, 0)
}

// The endpoint takes the message while no leader can hear of it, and is gone when the next one comes.
func TestAMessageThatMayHaveBeenTakenBeforeAFailoverDoesNotFallBack(t *testing.T) {
	f := newFixture(t, 1)
	f.providePush()
	wait, open := gate(t)
	ada := f.logIn("ada", func(context.Context, *client.Request) error { wait(); return nil })
	f.postTo("ada", "taken", toPush(time.Second))
	f.awaitRuns(1)
	f.Stop(0)
	open()
	_ = ada.Close() // its logout reaches no one
	f.Start(0)
	f.eventually(func() error {
		if f.mailbox("ada@mail").Online {
			return errors.New("the session has not expired")
		}
		return nil
	})
	f.postTo("ada", "later", toPush(time.Second))
	f.awaitRuns(2)
	f.wantRuns("ada:taken", "push:later for ada@mail from shop")
	f.logIn("ada", nil)
	f.awaitMailbox(0, 0)
	f.wantRuns("ada:taken", "push:later for ada@mail from shop", "ada:taken")
}

func TestLeaderKillsGiveEachMessageToItsEndpointOrItsFallbackOnce(t *testing.T) {
	f := newFixture(t, 3)
	f.providePush()
	names := []string{"away", "fast", "slow"}
	f.start(f.Endpoint("fast@mail"), "send", "fast:", nil)
	f.start(f.Endpoint("slow@mail"), "send", "slow:", func(context.Context, *client.Request) error {
		time.Sleep(20 * time.Millisecond) // so that only some of its messages are in time
		return nil
	})
	posting, stop := context.WithCancel(f.ctx)
	defer stop()
	var posters sync.WaitGroup
	sent := make([]int, len(names))
	for i, name := range names {
		posters.Go(func() {
			for ; posting.Err() == nil; sent[i]++ {
				if err := f.shop.Post(f.ctx, name+"@mail", "send", fmt.Append(nil, sent[i]), client.OrderKey("k"), toPush(2*soon)); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	for range 3 {
		f.awaitRuns(len(f.ran()) + 150)
		leader := f.Leader()
		f.Stop(leader)
		f.awaitRuns(len(f.ran()) + 150)
		f.Start(leader)
	}
	stop()
	posters.Wait()
	f.awaitMailbox(0, 0)
	f.awaitRuns(sent[0] + sent[1] + sent[2])

	for i, name := range names {
		var taken, pushed []int
		for _, run := range f.ran() {
			var n int
			if _, err := fmt.Sscanf(run, name+":%d", &n); err == nil {
				taken = append(taken, n)
			} else if _, err := fmt.Sscanf(run, "push:%d for "+name+"@mail", &n); err == nil {
				pushed = append(pushed, n)
			}
		}
		all := slices.Sorted(slices.Values(slices.Concat(taken, pushed)))
		if len(all) != sent[i] || len(slices.Compact(all)) != sent[i] || !slices.IsSorted(taken) {
			t.Errorf("of %d messages, %s took %v and the fallback %v", sent[i], name, taken, pushed)
		}
		t.Logf("%s took %d, and the fallback %d", name, len(taken), len(pushed))
	}
}
