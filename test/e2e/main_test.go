//go:build linux

// Package e2e tests clusters of real "soe server" processes, which package rig runs. The
// tests check outcomes, and never how long they took.
package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func TestMain(m *testing.M) { os.Exit(faults.Main(m.Run)) }

// An echoPair is a provider of echo/echo and a consumer of it.
type echoPair struct {
	t                  *testing.T
	provider, consumer *client.Client
	consumerConfig     client.Config
}

// withEcho makes a client provide the service "echo".
func withEcho(cfg client.Config) client.Config {
	cfg.Services = client.NewMux()
	cfg.Services.Handle("echo", func(_ context.Context, req *client.Request) ([]byte, error) { return req.Payload, nil })
	return cfg
}

// newEchoPair registers the apps echo and shop, logs both in, and makes one call.
func newEchoPair(t *testing.T, c *rig.Cluster) *echoPair {
	t.Helper()
	p := &echoPair{t: t, provider: c.Login(withEcho(c.AddApp("echo"))), consumerConfig: c.AddApp("shop", "echo")}
	p.consumer = c.Login(p.consumerConfig)
	p.call()
	return p
}

func (p *echoPair) call() {
	p.t.Helper()
	callEcho(p.t, p.consumer)
}

// sessions returns the provider's and the consumer's session, to show that neither was
// lost.
func (p *echoPair) sessions() [2]uint64 {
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
		mustContain(t, err, "banned", "for the test")
	}
}

// mustContain checks that an error or a text has each of the parts.
func mustContain(t *testing.T, what any, parts ...string) {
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

// mustBeClean stops a load, which must have made calls and found no violation.
func mustBeClean(t *testing.T, load *verify.Load) {
	t.Helper()
	if report, err := load.Stop(rig.Context(t)); err != nil || report.Violations() > 0 || report.Calls == 0 {
		t.Errorf("got %+v, %v: %+v", report.Counts, err, report.Findings[:min(len(report.Findings), 5)])
	}
}
