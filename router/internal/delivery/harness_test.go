package delivery_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

const patience = 40 * time.Second

// An office is a real cluster in which the app shop posts to the app mail.
type office struct {
	*soetest.Cluster
	t    *testing.T
	ctx  context.Context
	shop *client.Client
	mail client.Config

	mu   sync.Mutex
	runs []string // each run's payload, with "#attempt" after the first
}

func newOffice(t *testing.T, nodes int) *office {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	o := &office{Cluster: soetest.NewCluster(t, nodes), t: t, ctx: ctx}
	o.mail, o.shop = o.AddApp("mail"), o.Dial("shop", nil)
	o.limit(admin.MailboxLimits{BackoffMS: 5})
	return o
}

func (o *office) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *office) limit(limits admin.MailboxLimits) {
	o.t.Helper()
	_, err := o.Admin().SetMailboxLimits(o.ctx, "mail", limits)
	o.must(err)
}

// provide starts an instance of mail/send that records each run and then calls handle, which may be nil.
func (o *office) provide(window int, handle func(context.Context, *client.Request) error) *client.Client {
	o.t.Helper()
	cfg := o.mail
	cfg.Window, cfg.Services = window, client.NewMux()
	cfg.Services.Handle("send", func(ctx context.Context, req *client.Request) ([]byte, error) {
		run := string(req.Payload)
		if req.Delivery != nil && req.Delivery.Attempt > 1 {
			run += "#" + strconv.Itoa(req.Delivery.Attempt)
		}
		o.mu.Lock()
		o.runs = append(o.runs, run)
		o.mu.Unlock()
		if handle == nil {
			return nil, nil
		}
		return nil, handle(ctx, req)
	})
	conn, err := client.Dial(o.ctx, cfg)
	o.must(err)
	o.t.Cleanup(func() { conn.Close() })
	return conn
}

func messages(key string, payloads ...string) (all []client.Message) {
	for _, p := range payloads {
		all = append(all, client.Message{App: "mail", Service: "send", OrderKey: key, Payload: []byte(p)})
	}
	return all
}

func numbered(prefix string, n int) (payloads []string) {
	for i := range n {
		payloads = append(payloads, prefix+strconv.Itoa(i))
	}
	return payloads
}

func (o *office) post(key string, payloads ...string) {
	o.t.Helper()
	o.must(errors.Join(o.shop.PostBatch(o.ctx, messages(key, payloads...))...))
}

func (o *office) ran() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.runs)
}

func (o *office) eventually(check func() error) {
	o.t.Helper()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Since(start) > patience {
			o.t.Fatal(err)
		}
	}
}

func (o *office) awaitRuns(n int) {
	o.t.Helper()
	o.eventually(func() error {
		if got := len(o.ran()); got < n {
			return fmt.Errorf("%d runs of %d", got, n)
		}
		return nil
	})
}

func (o *office) await(waiting, parked int64) (m admin.Mailbox) {
	o.t.Helper()
	o.eventually(func() (err error) {
		if m, err = o.Admin().Mailbox(o.ctx, "mail"); err == nil && (m.Waiting != waiting || m.Parked != parked) {
			return fmt.Errorf("want %d waiting and %d parked, have %+v", waiting, parked, m)
		}
		return err
	})
	return m
}

func (o *office) wantRuns(want ...string) {
	o.t.Helper()
	if got := o.ran(); !slices.Equal(got, want) {
		o.t.Fatalf("%d runs: %.20q\nwant %d: %.20q", len(got), got[:min(len(got), 50)], len(want), want[:min(len(want), 50)])
	}
}

func (o *office) peek(which admin.Selection) []admin.Message {
	o.t.Helper()
	which.App = "mail"
	page, err := o.Admin().Peek(o.ctx, admin.MessageQuery{Selection: which})
	o.must(err)
	return page.Messages
}

// gate returns a handler's wait, and what ends it.
func gate(t *testing.T) (wait func(), open func()) {
	opened := make(chan struct{})
	open = sync.OnceFunc(func() { close(opened) })
	t.Cleanup(open)
	return func() { <-opened }, open
}
