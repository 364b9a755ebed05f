package router_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// greetFrom hands the router a pipe, as if a client had come from the address.
func (c *fakeCluster) greetFrom(t *testing.T, address string) *peer {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	c.router.Serve(router.Client{Conn: far, Address: address})
	p := &peer{t: t, conn: near, in: bufio.NewReader(near)}
	p.decode(p.read(), wire.OpHello, &p.hello)
	return p
}

func TestABanOfARangeFindsItsSessionsAtTheirLatestAddress(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	from := func(address string, l wire.Login) *peer {
		p := c.greetFrom(t, address)
		p.mustLogIn(fakeKey, l)
		return p
	}
	var inside, outside []*peer
	for _, address := range []string{"192.0.2.64:1", "192.0.2.127:1", "192.0.2.127:2", "[::ffff:192.0.2.70]:1", "[2001:db8::1]:1"} {
		inside = append(inside, from(address, loginOf("shop")))
	}
	for _, address := range []string{"192.0.2.63:1", "192.0.2.128:1", "[2001:db9::1]:1", "pipe"} {
		outside = append(outside, from(address, loginOf("shop")))
	}
	inside = append(inside, from("192.0.2.65:1", from("192.0.2.1:1", loginOf("shop")).login))
	outside = append(outside, from("192.0.2.1:2", from("192.0.2.66:1", loginOf("shop")).login))

	bans := []adminapi.Ban{{CIDR: "192.0.2.64/26"}, {CIDR: "2001:db8::/32"}, {App: "nobody@nowhere"}}
	c.logIn("console").mustAsk(adminapi.OpPutBans, adminapi.PutBans{Add: bans}, nil)
	for _, p := range inside {
		p.wantGoAway(wire.CodeBanned)
	}
	for _, p := range outside {
		p.sync()
	}
}

func TestATicketCarriesTheRenewedKey(t *testing.T) {
	t.Parallel()
	f, shop := newEdge(t), client.Config{App: "shop", Key: fakeKey}
	ann, l := greet(t, f.address), loginOf("ann@shop")
	l.Features = []string{wire.FeatureTrunks}
	ann.mustLogIn(keyFor(t, shop, "ann").Key, l)
	claims := endpointkey.Claims{MayCall: []string{}, Expires: time.Now().Add(2 * time.Hour).Unix()}
	if err := ann.renew(withEndpointKey(t, shop, "ann", claims)); err != nil {
		t.Fatal(err)
	}
	f.cut(t)
	f.heal()
	eventually(t, "it is attached again", func() bool { return f.trunks().Reattached == 1 })

	ann.write(wire.AppendControl(nil, wire.KindRequest, wire.OpReload, 7, wire.Reload{Apps: []string{"billing"}}))
	ann.readChallenge()
	ann.answerProbe(0, nil)
	var routes wire.Routes
	ann.decode(ann.read(), wire.OpReload-1, &routes)
	var page adminapi.EndpointPage
	logInAt(t, f.leader.address, "console").mustAsk(adminapi.OpGetEndpoints, nil, &page)
	e := page.Endpoints[0]
	if got := fmt.Sprintln(routes.Denied, e.State, e.Node, e.KeyExpires.Equal(claims.Expiry())); got != "[billing] online edge true\n" {
		t.Errorf("got %s", got)
	}
}

func TestAnEndpointThatExpiresWasLastSeenWhenItsConnectionEnded(t *testing.T) {
	t.Parallel()
	f := newEdge(t)
	console, ann, l := logInAt(t, f.leader.address, "console"), greet(t, f.address), loginOf("ann@shop")
	l.GraceMS = 1000
	ann.mustLogIn(fakeKey, l)
	closed := time.Now()
	_ = ann.conn.Close()
	var page adminapi.EndpointPage
	var detached time.Time
	eventually(t, "it is offline", func() bool {
		page = adminapi.EndpointPage{}
		console.mustAsk(adminapi.OpGetEndpoints, nil, &page)
		if page.Endpoints[0].State == adminapi.EndpointReconnecting {
			detached = page.Endpoints[0].LastSeen
		}
		return page.Offline == 1
	})
	if seen := page.Endpoints[0].LastSeen; seen.Before(closed) || !detached.IsZero() && !seen.Equal(detached) {
		t.Errorf("it closed at %v and was detached at %v, but was last seen at %v", closed, detached, seen)
	}
}

func TestASessionThatIsEndingForItsKeyGetsNoNewOne(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	cfg := keyFor(t, client.Config{Seeds: []string{c.address}, App: "shop", Key: fakeKey}, "ann")
	ann := logIn(t, cfg)
	if expired := c.router.SweepKeysAt(time.Now().AddDate(1, 0, 0)); len(expired) != 1 {
		t.Fatalf("the keys of %v have expired", expired)
	}
	wantRefusal(t, ann.renew(cfg), wire.CodeUnavailable, "is ending")
	wantRefusal(t, greet(t, c.address).tryLogIn(cfg.Key, ann.login), wire.CodeUnavailable, "is ending")
}

func TestTwoNamesWithOneTokenAreStoredWithDifferentOnes(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	for _, address := range []string{"shop", "ann@shop", "bob@shop"} {
		l := loginOf(address)
		l.Token = "one token for all of them"
		greet(t, c.address).mustLogIn(fakeKey, l)
	}
	stored := map[string]bool{}
	for s := range c.state.Snapshot().Sessions() {
		stored[s.Token] = true
	}
	if len(stored) != 3 {
		t.Errorf("three sessions have the tokens %v", stored)
	}
}

// addFleet gives an app so many endpoints, each with a session that has no connection.
func (c *fakeCluster) addFleet(app string, size uint64) {
	appID := c.state.Snapshot().App(app).ID
	for id := range size {
		name := fmt.Sprint("till-", id)
		c.commit(fsm.Command{Login: &fsm.Login{Session: fsm.Session{ID: 1<<32 + id, AppID: appID, Endpoint: name, Token: name, Grace: time.Hour}}})
	}
}

// wantFailure makes a control request, whose answer must be an ERROR with the text.
func (p *peer) wantFailure(op int16, body any, text string) {
	p.t.Helper()
	p.lastID++
	p.write(wire.AppendControl(nil, wire.KindRequest, op, p.lastID, body))
	if f := p.read(); f.Header().Kind != wire.KindError || !strings.Contains(string(f.Body()), text) {
		p.t.Fatalf("got %+v with %q", f.Header(), f.Body())
	}
}

func TestAConflictAfterAFleetsSessionsHaveEndedSaysSo(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	c.addFleet("shop", 1001)
	c.beforeApply.Store(new(func(cmd fsm.Command) {
		if cmd.DeleteApp != nil {
			c.commit(fsm.Command{PutMailbox: &fsm.PutMailbox{App: "shop", Limits: mailbox.Limits{Messages: 1}}})
		}
	}))
	state := c.state.Snapshot()
	removal := adminapi.DeleteApp{Name: "shop", Condition: adminapi.Condition{IfVersion: state.Version(state.App("shop"))}}
	c.logIn("console").wantFailure(adminapi.OpDeleteApp, removal, "the sessions of its endpoints have been ended")
}

func TestLimitsForOneEndpointTooManyLeaveTheVersionAlone(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	for i := range mailbox.MaxEndpointLimits {
		c.commit(fsm.Command{PutMailbox: &fsm.PutMailbox{App: "shop", Endpoint: fmt.Sprint("till-", i), Limits: mailbox.Limits{Messages: 1}}})
	}
	before := c.state.Snapshot().App("shop").Version
	put := adminapi.PutMailboxLimits{App: "another@shop", MailboxLimits: adminapi.MailboxLimits{MaxMessages: 1}}
	c.logIn("console").wantFailure(adminapi.OpMailboxLimits, put, "which is the most, so nothing was changed")
	if after := c.state.Snapshot().App("shop").Version; after != before {
		t.Errorf("the version went from %d to %d", before, after)
	}
}

func TestAFleetsSessionsEndInPartsBeforeItsAppIsRemoved(t *testing.T) {
	t.Parallel()
	c := newFakeCluster(t)
	c.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.Level1}})
	const fleet = 1500
	c.addFleet("shop", fleet)
	console := c.logIn("console")
	_, feed := c.state.Subscribe()
	defer feed.Close()
	release := c.stall()
	console.send(adminapi.OpDeleteApp, adminapi.Name{Name: "shop"}, &c.commits)
	c.wantRefusal("till-0@shop", wire.CodeUnavailable, "being removed")
	release()
	console.wantAnswer(adminapi.OpDeleteApp, new(any))
	for ended := 0; ended <= fleet; { // the stall has ended one more
		n := len((<-feed.Changes()).Ended)
		if ended += n; n > 1000 {
			t.Fatalf("one command ended %d sessions", n)
		}
	}
	if c.state.Snapshot().App("shop") != nil {
		t.Error("the app is still there")
	}
}
