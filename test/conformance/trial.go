//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	soe "github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/rig"
)

// Short names for what every check uses.
type (
	command = protocol.Command
	message = protocol.Message
)

// A role says which end of a check the client under test is. The Go client is the other.
type role string

const (
	asCaller   role = "caller"
	asProvider role = "provider"
)

// The roles in which a check runs.
var (
	callers   = []role{asCaller}
	providers = []role{asProvider}
	both      = []role{asCaller, asProvider}
)

// A check tests one rule of the protocol.
type check struct {
	// name starts with the rule, as in "failover-2/resend".
	name  string
	roles []role
	// needs is the optional feature that it takes, if any.
	needs string
	run   func(*trial)
	stage stage
}

// A stage says when and where a check runs. Each fault is one too.
type stage string

const (
	onSteadyCluster stage = ""
	underLoad       stage = "load"
	// afterAllOthers is for a check that ends its driver.
	afterAllOthers stage = "last"
)

// A trial is one run of a check, for one driver in one role. It has two apps of its own, which may call each other.
type trial struct {
	rig.T
	*suite
	cluster *cluster
	subject *driver
	role    role
	// callerApp and providerApp both have the key appKey. Their names start with appPrefix.
	callerApp, providerApp, appKey, appPrefix string
	// nodes are those that the links of new clients lead to.
	nodes []string
	// members and awaitFault are set in the stage of a fault. awaitFault returns once that has happened.
	members    members
	awaitFault func()
	// drivers is set under load, and has all that take part.
	drivers []*driver

	clients []*client
	// unsupported is set by a check which finds that the client lacks a feature of the wire protocol.
	unsupported bool
	// inconclusive is set by a check whose fault was not the one that it is about.
	inconclusive bool
}

// addApps registers the trial's apps.
func (t *trial) addApps() {
	number := t.lastTrial.Add(1)
	t.callerApp, t.providerApp, t.appKey = fmt.Sprint(t.appPrefix, "caller", number), fmt.Sprint(t.appPrefix, "provider", number), admin.NewKey()
	t.putApps([]string{t.callerApp, t.providerApp}, t.callerApp, t.providerApp)
}

// putApps registers apps with the trial's key.
func (t *trial) putApps(mayCall []string, names ...string) {
	var apps []admin.App
	for _, name := range names {
		apps = append(apps, admin.App{Name: name, PublicKey: wire.PublicKey(t.appKey), MayCall: mayCall})
	}
	t.administer(func(ctx context.Context, a *admin.Client) error {
		_, err := a.PutApps(ctx, apps...)
		return err
	})
}

// administer makes an admin's request. It repeats one that meets an election, or too many others.
func (t *trial) administer(request func(context.Context, *admin.Client) error) {
	rig.Eventually(t, func() error {
		err := request(rig.Context(t), t.cluster.admin)
		if !errors.Is(err, soe.ErrUnavailable) && !errors.Is(err, soe.ErrOverloaded) {
			rig.Must(t, err)
		}
		return err
	})
}

// driverOf returns the driver that plays a role.
func (t *trial) driverOf(r role) *driver {
	if r == t.role {
		return t.subject
	}
	return t.reference
}

// pair returns a provider and its caller, with default settings.
func (t *trial) pair() (caller, provider *client) {
	provider = t.provider(command{})
	return t.caller(command{}), provider
}

// underTest returns the one of the two ends that the client under test plays, and then the other.
func underTest[T any](t *trial, caller, provider T) (subject, peer T) {
	if t.role == asCaller {
		return caller, provider
	}
	return provider, caller
}

// require ends the trial unless the condition holds.
func (t *trial) require(condition bool, format string, args ...any) {
	if !condition {
		t.Fatalf(format, args...)
	}
}

// waitContext bounds one wait that depends on a driver. what names the thing awaited.
func (t *trial) waitContext(d *driver, what string) (context.Context, context.CancelFunc) {
	timeout := t.timeout(what)
	return context.WithTimeoutCause(d.ctx, timeout, fmt.Errorf("it did not come in %v", timeout))
}

// finish fails the trial if a handler has started that the check did not expect. It
// then explains any failure, and closes the clients.
func (t *trial) finish() {
	for _, c := range t.clients {
		for _, event := range []string{"request", "stream"} {
			if len(c.events[event]) > 0 {
				t.Errorf("%s started a handler that must not run: %s", c, show(<-c.events[event]))
			}
		}
	}
	for _, c := range t.clients {
		if t.Failed() && c.driver != t.reference {
			t.Logf("the last frames of %s:\n%s%s", c, c.lastFrames(), c.driver.stderrTail())
		}
	}
	for _, c := range t.clients {
		c.close()
	}
}

// letters returns a text of that size in which a lost or repeated part shows.
func letters(size int) string {
	var text strings.Builder
	for i := 0; text.Len() < size; i++ {
		fmt.Fprint(&text, i, " ")
	}
	return text.String()[:size]
}
