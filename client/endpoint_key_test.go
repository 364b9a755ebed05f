package client_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func awaitState(t *testing.T, c *client.Client, state client.State, code client.Code) {
	t.Helper()
	eventually(t, "the client is "+string(state)+" with "+string(code), func() bool {
		status := c.Status()
		return status.State == state && (code == "" || errors.Is(status.Err, code))
	})
}

func TestBadSettingsOfAnEndpointFailWithoutACluster(t *testing.T) {
	app := client.Config{Seeds: []string{closedPort}, App: "till", Key: "soe_key"}
	good := endpointOf(t, app, client.KeySpec{Address: "a@till"})
	for _, c := range []struct {
		change func(*client.Config)
		code   client.Code
		text   string
	}{
		{func(c *client.Config) { c.App = "b@till" }, client.ErrBadCredentials, "that of the endpoint a@till"},
		{func(c *client.Config) { c.App = "till" }, client.ErrBadCredentials, "that of the endpoint a@till"},
		{func(c *client.Config) { c.Key = c.Key[:len(c.Key)-1] }, client.ErrBadCredentials, "cut short"},
		{func(c *client.Config) { c.App = "*@till" }, client.ErrBadRequest, "'*'"},
		{func(c *client.Config) { c.App = "@till" }, client.ErrBadRequest, "no endpoint name"},
		{func(c *client.Config) { c.Sn = 1 }, client.ErrBadRequest, "Sn"},
		{func(c *client.Config) { c.CallOnly, c.Services = true, whoami("") }, client.ErrBadRequest, "CallOnly"},
		{func(c *client.Config) { *c = app; c.Several = true }, client.ErrBadRequest, "NAME@APP"},
		{func(c *client.Config) {
			c.Key, c.RenewKey = "", func(context.Context) (string, error) { return "", errors.New("signed out") }
		}, client.ErrUnavailable, "signed out"},
		{func(c *client.Config) {
			c.Key, c.RenewKey = "", func(context.Context) (string, error) { return app.Key, nil }
		}, client.ErrBadCredentials, "not an endpoint's key"},
	} {
		cfg := good
		c.change(&cfg)
		_, err := client.Dial(testContext(t), cfg)
		wantRefusal(t, err, c.code, c.text)
	}

	soon := time.Now().Add(time.Hour)
	_, err := client.NewEndpointKey(good.Key, client.KeySpec{Address: "b@till", Expires: soon})
	wantRefusal(t, err, client.ErrBadRequest, "cannot make keys")
	_, err = client.NewEndpointKey(app.Key, client.KeySpec{Address: "b@till"})
	wantRefusal(t, err, client.ErrBadRequest, "Expires")
	_, err = client.NewEndpointKey(app.Key, client.KeySpec{Address: "b@till", Expires: soon, MayCall: []string{"c@till"}})
	wantRefusal(t, err, client.ErrBadRequest, "covers all its endpoints")
}

func TestAReplacedEndpointIsToldAndStaysOut(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	held := newGate()
	office := cluster.Dial("office", serving("hold", held.handle))

	t.Run("while it is connected", func(t *testing.T) {
		older := cluster.Dial("a@till", whoami("older"))
		must(t, older.Send(ctx, "office", "hold", nil))
		held.await(t, 1)
		cluster.Dial("a@till", whoami("newer"))
		awaitState(t, older, client.Closed, client.ErrReplaced)
		wantAnswer(t, office, "a@till", "newer called by office")
		wantRefusal(t, <-goCall(ctx, older, "office", "hold"), client.ErrReplaced, "")
		if e, ok := errors.AsType[*client.SendError](older.Close()); !ok || e.Failed != 1 {
			t.Errorf("Close reports %v of the message that was under way", e)
		}
	})
	t.Run("when it comes back from a dead link", func(t *testing.T) {
		link := newNetwork(t, cluster.Seeds())
		older := dial(t, link.route(cluster.Endpoint("b@till")), whoami("older"))
		link.stall(true)
		// This is also a device that has rebooted, and whose stale session must not keep it out.
		newer := cluster.Dial("b@till", whoami("newer"))
		session := newer.Status().Session
		wantAnswer(t, office, "b@till", "newer called by office")
		link.heal()
		awaitState(t, older, client.Closed, client.ErrReplaced)
		wantAnswer(t, office, "b@till", "newer called by office")
		if newer.Status().Session != session {
			t.Error("the newer login has lost its session")
		}
	})
}

func TestAnOlderLoginWhoseKeyIsRefusedDoesNotReplaceTheNewer(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	office, till := cluster.Dial("office", nil), cluster.AddApp("till")
	till.Logger = slog.New(slog.DiscardHandler)
	link := newNetwork(t, cluster.Seeds())
	cfg := link.route(endpointOf(t, till, client.KeySpec{Address: "a@till"}))
	var renewed client.Config
	var asked atomic.Int32
	cfg.RenewKey = func(context.Context) (string, error) {
		if asked.Add(1) == 1 {
			return "", errors.New("the backend is down")
		}
		return renewed.Key, nil
	}
	older := dial(t, cfg, whoami("older"))
	link.stall(true)
	_, key, err := cluster.Admin().RotateKey(testContext(t), "till", 0)
	must(t, err)
	till.Key = key
	renewed = endpointOf(t, till, client.KeySpec{Address: "a@till"})
	newer := dial(t, renewed, whoami("newer"))
	link.heal()
	eventually(t, "one has been replaced", func() bool { return older.Status().State == client.Closed || newer.Status().State == client.Closed })
	wantAnswer(t, office, "a@till", "newer called by office")
	wantRefusal(t, older.Status().Err, client.ErrReplaced, "")
}

func TestARenewalThatWaitedForTheNetworkDoesNotUndoALaterKey(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	cluster.Dial("office", whoami("office"))
	till := cluster.AddApp("till", "office")
	till.Logger = slog.New(slog.DiscardHandler)
	link := newNetwork(t, cluster.Seeds())
	expires := time.Now().Add(2 * time.Second)
	cfg := link.route(endpointOf(t, till, client.KeySpec{Address: "a@till", Expires: expires}))
	var asked atomic.Int32
	cfg.RenewKey = func(context.Context) (string, error) {
		spec := client.KeySpec{Address: "a@till", Expires: time.Now().Add(time.Hour)}
		if asked.Add(1) > 1 {
			spec.MayCall = []string{"nothing"}
		}
		return client.NewEndpointKey(till.Key, spec)
	}
	c := dial(t, cfg, nil)
	witness := dial(t, endpointOf(t, till, client.KeySpec{Address: "w@till", Expires: expires}), nil)
	link.cut()
	awaitState(t, witness, client.Closed, client.ErrKeyExpired)
	link.heal()
	awaitState(t, c, client.Connected, "")
	for range 20 {
		wantRefusal(t, <-goCall(testContext(t), c, "office", "who"), client.ErrNotAuthorized, "")
	}
}

func TestAStreamEndsWithTheCodeForWhichTheKeyWasRefused(t *testing.T) {
	t.Parallel()
	cluster, ctx := soetest.NewNode(t), testContext(t)
	mux := client.NewMux()
	mux.HandleStream("hold", func(ctx context.Context, _ *client.Stream) error { <-ctx.Done(); return nil })
	cluster.Dial("office", mux)
	cfg := endpointOf(t, cluster.AddApp("till", "office"), client.KeySpec{Address: "a@till"})
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.RenewKey = func(context.Context) (string, error) { return cfg.Key, nil }
	stream, err := dial(t, cfg, nil).OpenStream(ctx, "office", "hold")
	must(t, err)
	_, _, err = cluster.Admin().RotateKey(ctx, "till", 0)
	must(t, err)
	_, err = stream.Read(make([]byte, 1))
	if !errors.Is(err, client.ErrRevoked) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestAnEndpointsKeyExpiresUnlessItIsRenewed(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	office := cluster.Dial("office", whoami("office"))
	till := cluster.AddApp("till", "office")
	till.Logger = slog.New(slog.DiscardHandler)
	keyOf := func(appKey, address string, life time.Duration) (string, error) {
		return client.NewEndpointKey(appKey, client.KeySpec{Address: address, Expires: time.Now().Add(life)})
	}
	const short = 2 * time.Second

	t.Run("a renewal keeps the session and fails no call", func(t *testing.T) {
		t.Parallel()
		expires := time.Now().Add(short)
		cfg := endpointOf(t, till, client.KeySpec{Address: "a@till", Expires: expires})
		var asked atomic.Int32
		cfg.RenewKey = func(context.Context) (string, error) {
			if asked.Add(1) == 1 { // a key that the cluster refuses must do no harm
				return keyOf("another key", "a@till", time.Hour)
			}
			return keyOf(till.Key, "a@till", time.Hour)
		}
		// This one's key shows when the cluster has acted on that expiry.
		witness := dial(t, endpointOf(t, till, client.KeySpec{Address: "w@till", Expires: expires.Add(time.Second)}), nil)
		c := dial(t, cfg, whoami("a"))
		session := c.Status().Session
		for witness.Status().State != client.Closed {
			wantAnswer(t, office, "a@till", "a called by office")
			wantAnswer(t, c, "office", "office called by a@till")
			time.Sleep(20 * time.Millisecond)
		}
		if c.Status().Session != session || asked.Load() != 2 {
			t.Errorf("session %d became %d, after %d renewals", session, c.Status().Session, asked.Load())
		}
		wantRefusal(t, <-goCall(testContext(t), witness, "office", "who"), client.ErrKeyExpired, "")
	})
	t.Run("a key that comes too late starts a new session", func(t *testing.T) {
		t.Parallel()
		cfg := endpointOf(t, till, client.KeySpec{Address: "b@till", Expires: time.Now().Add(short)})
		var signedIn atomic.Bool
		cfg.RenewKey = func(context.Context) (string, error) {
			if !signedIn.Load() {
				return "", errors.New("signed out")
			}
			return keyOf(till.Key, "b@till", time.Hour)
		}
		c := dial(t, cfg, whoami("b"))
		awaitState(t, c, client.Refused, client.ErrKeyExpired)
		wantRefusal(t, <-goCall(testContext(t), c, "office", "who"), client.ErrKeyExpired, "")
		signedIn.Store(true)
		awaitState(t, c, client.Connected, "")
		wantAnswer(t, office, "b@till", "b called by office")
	})
	t.Run("Dial needs a new key for one that has expired", func(t *testing.T) {
		cfg := endpointOf(t, till, client.KeySpec{Address: "c@till", Expires: time.Now().Add(-time.Hour)})
		_, err := client.Dial(testContext(t), cfg)
		wantRefusal(t, err, client.ErrKeyExpired, "")
		cfg.RenewKey = func(context.Context) (string, error) { return cfg.Key, nil }
		_, err = client.Dial(testContext(t), cfg)
		wantRefusal(t, err, client.ErrKeyExpired, "")
		cfg.RenewKey = func(context.Context) (string, error) { return keyOf(till.Key, "c@till", time.Hour) }
		wantAnswer(t, dial(t, cfg, nil), "office", "office called by c@till")
	})
	t.Run("after a rotation of the app's key it asks for one made from the new", func(t *testing.T) {
		cfg := endpointOf(t, cluster.AddApp("car"), client.KeySpec{Address: "d@car"})
		rotated := make(chan string, 1)
		cfg.RenewKey = func(context.Context) (string, error) { return keyOf(<-rotated, "d@car", time.Hour) }
		dial(t, cfg, whoami("d"))
		_, key, err := cluster.Admin().RotateKey(testContext(t), "car", 0)
		must(t, err)
		rotated <- key
		wantAnswer(t, office, "d@car", "d called by office", client.Wait())
	})
}

func TestEndpointsRenewTheirKeysWithinTheOverlapOfARotation(t *testing.T) {
	t.Parallel()
	cluster := soetest.NewNode(t)
	office, old := cluster.Dial("office", nil), cluster.AddApp("till")
	var appKey atomic.Pointer[string]
	var asked atomic.Int32
	dialTill := func(address string) *client.Client {
		spec := client.KeySpec{Address: address, Expires: time.Now().Add(24 * time.Hour)}
		cfg := endpointOf(t, old, spec)
		cfg.RenewKey = func(context.Context) (string, error) {
			asked.Add(1)
			return client.NewEndpointKey(*appKey.Load(), spec)
		}
		return dial(t, cfg, whoami(address))
	}
	before := dialTill("before@till")
	_, key, err := cluster.Admin().RotateKey(testContext(t), "till", 12*time.Second)
	must(t, err)
	appKey.Store(&key)
	during := dialTill("during@till")
	sessions := [2]uint64{before.Status().Session, during.Status().Session}

	eventually(t, "the old key no longer works", func() bool {
		time.Sleep(200 * time.Millisecond)
		conn, err := client.Dial(testContext(t), old)
		if err == nil {
			_ = conn.Close()
		}
		return errors.Is(err, client.ErrBadCredentials)
	})
	wantAnswer(t, office, "before@till", "before@till called by office")
	wantAnswer(t, office, "during@till", "during@till called by office")
	if after := [2]uint64{before.Status().Session, during.Status().Session}; after != sessions || asked.Load() != 2 {
		t.Errorf("the sessions %v became %v, with %d new keys", sessions, after, asked.Load())
	}
}
