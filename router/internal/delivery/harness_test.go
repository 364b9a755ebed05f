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

const waitTimeout = 40 * time.Second

// A fixture is a real cluster in which the app shop posts to the app mail.
type fixture struct {
	*soetest.Cluster
	t    *testing.T
	ctx  context.Context
	shop *client.Client
	mail client.Config

	// mu guards runs.
	mu   sync.Mutex
	runs []string // each run's payload, with "#attempt" after the first
}

func newFixture(t *testing.T, nodes int) *fixture {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*waitTimeout)
	t.Cleanup(cancel)
	f := &fixture{Cluster: soetest.NewCluster(t, nodes), t: t, ctx: ctx}
	f.mail, f.shop = f.AddApp("mail"), f.Dial("shop", nil)
	f.setLimits(admin.MailboxLimits{BackoffMS: 5})
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) setLimits(limits admin.MailboxLimits) {
	f.t.Helper()
	_, err := f.Admin().SetMailboxLimits(f.ctx, "mail", limits)
	f.must(err)
}

// provide starts an instance of mail/send that records each run and then calls handle, which may be nil.
func (f *fixture) provide(window int, handle func(context.Context, *client.Request) error) *client.Client {
	f.t.Helper()
	return f.provideService("send", window, handle)
}

// provideService is provide for any service of mail.
func (f *fixture) provideService(service string, window int, handle func(context.Context, *client.Request) error) *client.Client {
	f.t.Helper()
	cfg := f.mail
	cfg.Window = window
	return f.start(cfg, service, "", handle)
}

// start is provideService for any client. The record of each run starts with prefix.
func (f *fixture) start(cfg client.Config, service, prefix string, handle func(context.Context, *client.Request) error) *client.Client {
	f.t.Helper()
	cfg.Services = client.NewMux()
	cfg.Services.Handle(service, func(ctx context.Context, req *client.Request) ([]byte, error) {
		run := prefix + string(req.Payload)
		if req.Delivery != nil && req.Delivery.Attempt > 1 {
			run += "#" + strconv.Itoa(req.Delivery.Attempt)
		}
		f.record(run)
		if handle == nil {
			return nil, nil
		}
		return nil, handle(ctx, req)
	})
	conn, err := client.Dial(f.ctx, cfg)
	f.must(err)
	f.t.Cleanup(func() { conn.Close() })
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

func (f *fixture) post(key string, payloads ...string) {
	f.t.Helper()
	f.must(errors.Join(f.shop.PostBatch(f.ctx, messages(key, payloads...))...))
}

func (f *fixture) record(run string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.runs = append(f.runs, run)
}

func (f *fixture) ran() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.runs)
}

// eventually polls until check returns nil, or fails the test with its last error.
func (f *fixture) eventually(check func() error) {
	f.t.Helper()
	for start := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Since(start) > waitTimeout {
			f.t.Fatal(err)
		}
	}
}

func (f *fixture) awaitRuns(n int) {
	f.t.Helper()
	f.eventually(func() error {
		if got := len(f.ran()); got < n {
			return fmt.Errorf("%d runs of %d", got, n)
		}
		return nil
	})
}

// awaitMailbox waits until the mailbox has exactly so many waiting and parked messages.
func (f *fixture) awaitMailbox(waiting, parked int64) (m admin.Mailbox) {
	f.t.Helper()
	f.eventually(func() (err error) {
		m, err = f.Admin().Mailbox(f.ctx, "mail")
		if err == nil && (m.Waiting != waiting || m.Parked != parked) {
			return fmt.Errorf("want %d waiting and %d parked, have %+v", waiting, parked, m)
		}
		return err
	})
	return m
}

func (f *fixture) wantRuns(want ...string) {
	f.t.Helper()
	if got := f.ran(); !slices.Equal(got, want) {
		f.t.Fatalf("%d runs: %.20q\nwant %d: %.20q", len(got), got[:min(len(got), 50)], len(want), want[:min(len(want), 50)])
	}
}

func (f *fixture) peek(which admin.Selection) []admin.Message {
	f.t.Helper()
	which.App = "mail"
	page, err := f.Admin().Peek(f.ctx, admin.MessageQuery{Selection: which})
	f.must(err)
	return page.Messages
}

// gate returns a function that blocks a handler, and one that unblocks it for good.
func gate(t *testing.T) (wait func(), open func()) {
	opened := make(chan struct{})
	open = sync.OnceFunc(func() { close(opened) })
	t.Cleanup(open)
	return func() { <-opened }, open
}
