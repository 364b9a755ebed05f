//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

// A till is one endpoint of the app "till". Its service "count" answers with how often it has run.
type till struct {
	*client.Client
	address    string
	runs       atomic.Int32
	reconnects atomic.Int32
	// While hold is locked, the service waits before it answers.
	hold sync.RWMutex
}

// loginTill logs an endpoint in at one node, which is the only one that it can reach unless it is nil.
func loginTill(t *testing.T, c *rig.Cluster, app client.Config, name string, at *rig.Node) *till {
	t.Helper()
	e := &till{address: name + "@till"}
	cfg := app
	cfg.App, cfg.Key, cfg.Services = e.address, "", client.NewMux()
	cfg.RenewKey = func(context.Context) (string, error) {
		return client.NewEndpointKey(app.Key, client.KeySpec{Address: e.address, Expires: time.Now().Add(time.Hour)})
	}
	if at != nil {
		cfg.Seeds = []string{"ws://" + at.GatewayAddress()}
	}
	cfg.OnState = func(s client.Status) {
		if s.State != client.Connected {
			e.reconnects.Add(1)
		}
	}
	cfg.Services.Handle("count", func(context.Context, *client.Request) ([]byte, error) {
		n := e.runs.Add(1)
		e.hold.RLock()
		defer e.hold.RUnlock()
		return fmt.Append(nil, n), nil
	})
	e.Client = c.Login(cfg)
	return e
}

func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	rig.Eventually(t, func() error {
		if !holds() {
			return errors.New("waiting until " + what)
		}
		return nil
	})
}

// watchTills sends each change of presence as "name online" or "name offline", and checks
// that no revision is left out or repeated.
func watchTills(t *testing.T, conn *client.Client) <-chan string {
	page, err := conn.ListEndpoints(rig.Context(t), "till", client.EndpointQuery{})
	rig.Must(t, err)
	changes := make(chan string, 100)
	go func() {
		last := page.Revision
		for p, err := range conn.WatchEndpoints(t.Context(), "till", last) {
			if err != nil || p.Revision != last+1 {
				changes <- fmt.Sprintf("after revision %d came %+v, %v", last, p, err)
				return
			}
			last = p.Revision
			changes <- p.Name + map[bool]string{true: " online", false: " offline"}[p.Online]
		}
	}()
	return changes
}

func wantChanges(t *testing.T, changes <-chan string, want ...string) {
	t.Helper()
	for _, next := range want {
		select {
		case got := <-changes:
			if got != next {
				t.Fatalf("the watch got %q, and not %q", got, next)
			}
		case <-time.After(rig.Timeout):
			t.Fatalf("the watch did not get %q", next)
		}
	}
}

func TestEndpointsLoseNothingWhenTheLeaderIsKilled(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 3, Gateway: true})
	c.StartAll()
	app, office := c.AddApp("till"), c.Login(c.AddApp("office", "till"))
	leader, changes := c.Leader(), watchTills(t, office)
	follower := c.Others(leader)[0]
	held, roaming, leaving := loginTill(t, c, app, "held", follower), loginTill(t, c, app, "roaming", nil), loginTill(t, c, app, "leaving", nil)
	replaced := loginTill(t, c, app, "twin", follower)
	twin := loginTill(t, c, app, "twin", nil)
	wantChanges(t, changes, "held online", "roaming online", "leaving online", "twin online")
	rig.Must(t, office.Post(rig.Context(t), "late@till", "count", nil))
	sessions := []uint64{held.Status().Session, roaming.Status().Session, twin.Status().Session}
	load, err := verify.Start(rig.Context(t), c.Admin(), c.AdminConfig(), verify.Options{Callers: 1, Providers: 1, Endpoints: 3, NoPosts: true, Pause: 5 * time.Millisecond})
	rig.Must(t, err)
	waitUntil(t, "endpoints are being called", func() bool { return load.Counts().EndpointCalls > 100 })

	// A call and a broadcast are running when the leader dies, and another endpoint has just left.
	held.hold.Lock()
	called, broadcast := make(chan error, 1), make(chan []string, 1)
	go func() {
		_, err := office.Call(t.Context(), held.address, "count", nil)
		called <- err
	}()
	waitUntil(t, "the call runs", func() bool { return held.runs.Load() == 1 })
	rig.Must(t, leaving.Shutdown(rig.Context(t)))
	go func() {
		var answers []string
		for answer, err := range office.Broadcast(t.Context(), "*@till", "count", nil) {
			answers = append(answers, fmt.Sprintf("%s %s %v", answer.Endpoint, answer.Payload, err))
		}
		slices.Sort(answers)
		broadcast <- answers
	}()
	waitUntil(t, "the broadcast runs", func() bool { return held.runs.Load() == 2 && roaming.runs.Load() == 1 && twin.runs.Load() == 1 })
	term := held.Status().Term
	leader.Kill()
	waitUntil(t, "the endpoint knows of the new leader", func() bool { return held.Status().Term > term })
	held.hold.Unlock()

	rig.Must(t, <-called)
	if answers := <-broadcast; !slices.Equal(answers, []string{"held 2 <nil>", "roaming 1 <nil>", "twin 1 <nil>"}) || held.runs.Load() != 2 {
		t.Errorf("the broadcast got %q, and the held endpoint ran %d times", answers, held.runs.Load())
	}
	if got := []uint64{held.Status().Session, roaming.Status().Session, twin.Status().Session}; !slices.Equal(got, sessions) {
		t.Errorf("the sessions %d became %d", sessions, got)
	}
	if status := held.Status(); held.reconnects.Load() > 0 || status.Leader != c.Leader().Name {
		t.Errorf("the endpoint that a follower holds reconnected %d times, and has the status %+v", held.reconnects.Load(), status)
	}
	if status := replaced.Status(); status.State != client.Closed || !errors.Is(status.Err, client.ErrReplaced) {
		t.Errorf("the endpoint that was replaced has the status %+v", status)
	}
	if _, err := office.Call(rig.Context(t), leaving.address, "count", nil); !errors.Is(err, client.ErrOffline) || client.MaybeRan(err) {
		t.Errorf("a call to the endpoint that left got %v", err)
	}
	late := loginTill(t, c, app, "late", nil)
	waitUntil(t, "the endpoint that comes late gets its message", func() bool { return late.runs.Load() == 1 })
	wantChanges(t, changes, "leaving offline", "late online")
	rig.Must(t, load.Settle(rig.Context(t)))
	mustBeClean(t, load)
}

func TestAnEndpointThatDiesIsFoundOutAndItsNextLifeIsCalled(t *testing.T) {
	c := rig.Start(t, 1)
	app, office := c.AddApp("till"), c.Login(c.AddApp("office", "till"))
	changes := watchTills(t, office)
	key, _ := c.Run(0, "endpoint", "key", "shop@till", "--key", app.Key, "--for", "1h")
	boot := func(life string) *rig.Process {
		device := c.Command("provide", "life", "--key", key, "--", "echo", life)
		device.WaitFor("Providing")
		return device
	}
	wantLife := func(want string) {
		t.Helper()
		if got, err := office.Call(rig.Context(t), "shop@till", "life", nil); err != nil || string(got) != want+"\n" {
			t.Fatalf("the call got %q, %v", got, err)
		}
	}

	// A device that loses power closes nothing, so its session is still there when it has rebooted.
	frozen := boot("first")
	wantLife("first")
	frozen.Signal(syscall.SIGSTOP)
	second := boot("second")
	wantLife("second")
	frozen.Signal(syscall.SIGCONT)
	frozen.MustExit(7)
	wantLife("second")

	second.Kill()
	if _, err := office.Call(rig.Context(t), "shop@till", "life", nil); !errors.Is(err, client.ErrOffline) && !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a call to the dead endpoint got %v", err)
	}
	wantChanges(t, changes, "shop online", "shop offline")
}
