//go:build linux

// Package e2e tests clusters of real processes.
package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func TestMain(m *testing.M) { os.Exit(faults.Main(m.Run)) }

// A pair is a provider of echo/echo and a consumer of it.
type pair struct {
	t                  *testing.T
	provider, consumer *client.Client
	consumerConfig     client.Config
}

func withEcho(cfg client.Config) client.Config {
	cfg.Services = client.NewMux()
	cfg.Services.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	return cfg
}

func newPair(t *testing.T, c *rig.Cluster) *pair {
	t.Helper()
	p := &pair{t: t, provider: c.LogIn(withEcho(c.AddApp("echo"))), consumerConfig: c.AddApp("shop", "echo")}
	p.consumer = c.LogIn(p.consumerConfig)
	p.call()
	return p
}

func (p *pair) call() {
	p.t.Helper()
	callEcho(p.t, p.consumer)
}

func (p *pair) sessions() [2]uint64 {
	return [2]uint64{p.provider.Status().Session, p.consumer.Status().Session}
}

func callEcho(t *testing.T, conn *client.Client, options ...client.CallOption) {
	t.Helper()
	if answer, err := conn.Call(rig.Context(t), "echo", "echo", []byte("hello"), options...); err != nil || string(answer) != "hello" {
		t.Fatalf("the call got %q, %v", answer, err)
	}
}

// banMallory registers an app and bans it, and returns a check that the ban holds.
func banMallory(t *testing.T, c *rig.Cluster) (stillBanned func()) {
	t.Helper()
	cfg := c.AddApp("mallory")
	_, err := c.Admin().AddBans(rig.Context(t), admin.Ban{App: cfg.App, Reason: "for the test"})
	rig.Must(t, err)
	return func() {
		t.Helper()
		_, err := client.Dial(rig.Context(t), cfg)
		mustSay(t, err, "banned", "for the test")
	}
}

// mustSay checks that an error or a text has each of the parts.
func mustSay(t *testing.T, what any, parts ...string) {
	t.Helper()
	text, _ := what.(string)
	if err, ok := what.(error); ok {
		text = err.Error()
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in: %v", part, what)
		}
	}
}
