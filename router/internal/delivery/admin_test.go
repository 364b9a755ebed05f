package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

func TestAPurgeAsOfAMomentSparesWhatWasParkedSince(t *testing.T) {
	f := newFixture(t, 1)
	wait, open := gate(t)
	f.provide(0, func(_ context.Context, req *client.Request) error {
		if string(req.Payload) == "slow" {
			wait()
		}
		return errors.New("first line\n" + strings.Repeat("€", 9000) + "\nlast line")
	})
	f.post("", "slow", "quick")
	before := f.awaitMailbox(1, 1)
	open()
	f.awaitMailbox(0, 2)
	if n, err := f.Admin().Purge(f.ctx, admin.Selection{App: "mail", Parked: true, AsOf: before.AsOf}, nil); err != nil || n != 1 {
		t.Fatalf("purged %d, %v", n, err)
	}
	left := f.peek(admin.Selection{Parked: true})[0]
	if reason := left.Reason; string(left.Payload) != "slow" ||
		!strings.Contains(reason, "first line") || strings.Count(reason, "[...]") != 1 || !strings.HasSuffix(reason, "€\nlast line") {
		t.Errorf("%q is left, with the reason %q", left.Payload, reason)
	}
	if _, err := f.Admin().Purge(f.ctx, admin.Selection{App: "mail", AsOf: "yesterday"}, nil); !errors.Is(err, client.ErrBadRequest) {
		t.Errorf("a wrong AsOf gave %v", err)
	}
}

func TestASkipAndAPurgeGoOnOverSeveralSteps(t *testing.T) {
	f := newFixture(t, 1)
	const last = 66_000 // beyond what one step reads
	f.post("", numbered("", last)...)
	page, err := f.Admin().Peek(f.ctx, admin.MessageQuery{Selection: admin.Selection{App: "mail"}, Skip: last - 1})
	if err != nil || page.Skipped != last-1 || len(page.Messages) != 1 || page.Messages[0].ID != last {
		t.Errorf("skipped %d and got %d messages, %v", page.Skipped, len(page.Messages), err)
	}
	// A purge is recorded once, and only if it finds a message.
	for _, want := range []int{1, 0} {
		steps := 1
		n, err := f.Admin().Purge(f.ctx, admin.Selection{App: "mail", IDs: []uint64{last}}, func(int) { steps++ })
		if err != nil || n != want || steps < 2 {
			t.Fatalf("purged %d in %d steps, %v", n, steps, err)
		}
		entries, err := f.Admin().Audit(f.ctx)
		f.must(err)
		if records := strings.Count(fmt.Sprint(entries), "mailbox.purge"); records != 1 {
			t.Errorf("there are %d records", records)
		}
	}

	// A purge is recorded before its later steps, and an app's removal with what is left.
	_, err = f.Admin().Purge(f.ctx, admin.Selection{App: "mail"}, nil)
	f.must(err)
	f.post("", "a", "b")
	f.must(f.Admin().RemoveApp(f.ctx, "mail"))
	entries, err := f.Admin().Audit(f.ctx)
	f.must(err)
	purge, removal := entries[len(entries)-2].Detail, entries[len(entries)-1].Detail
	if purge != "up to 65999 waiting messages" || removal != "its messages were deleted: 2 waiting, 0 parked" {
		t.Errorf("the purge is recorded as %q, and the removal as %q", purge, removal)
	}
}

func TestPeekTellsARunningMessageFromThoseThatWait(t *testing.T) {
	for _, address := range []string{"mail", "ada@mail"} {
		t.Run(address, func(t *testing.T) {
			f := newFixture(t, 1)
			f.setLimits(admin.MailboxLimits{BackoffMS: 3600_000})
			wait, _ := gate(t)
			cfg := f.mail
			if address != "mail" {
				cfg = f.Endpoint(address)
			}
			cfg.Window = 1
			f.start(cfg, "send", "", func(_ context.Context, req *client.Request) error {
				if string(req.Payload) != "fails" {
					wait()
				}
				return errors.New("no")
			})
			for _, payload := range []string{"fails", "runs", "waits"} {
				f.must(f.shop.Post(f.ctx, address, "send", []byte(payload)))
			}
			f.eventually(func() error {
				var got string
				for _, m := range f.peek(admin.Selection{}) {
					got += fmt.Sprintf("%s %t %t,", m.Payload, m.Running, !m.NextAttempt.IsZero())
				}
				if got != "fails false true,runs true false,waits false false," {
					return errors.New(got)
				}
				return nil
			})
		})
	}
}
