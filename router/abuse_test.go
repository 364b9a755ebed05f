package router_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

// onBothPaths runs the test on netpoll and on net.Conn.
func onBothPaths(t *testing.T, test func(*testing.T, *soetest.Cluster)) {
	t.Parallel()
	for name, disable := range map[string]bool{"netpoll": false, "net.Conn": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, soetest.NewNode(t, func(cfg *server.Config) { cfg.DisableNetpoll = disable }))
		})
	}
}

func TestBrokenFramesGetAGoAwayThatNamesTheFault(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *soetest.Cluster) {
		stillWorks, cfg := bystander(t, c), c.AddApp("billing", "*")
		heartbeat := wire.AppendControl(nil, wire.KindRequest, wire.OpHeartbeat, 1, nil)
		invalid := uint64(0)
		for _, tc := range []struct {
			loggedIn bool
			bytes    []byte
			want     string
		}{
			{false, []byte("GET / HTTP/1.1\r\n\r\n"), "length"},
			{false, binary.BigEndian.AppendUint32(nil, wire.MaxLoginLength+1), "65536"},
			{false, heartbeat, "must be LOGIN"},
			{false, wire.AppendCall(nil, wire.Header{ToID: 2, Service: 1, Kind: wire.KindRequest}, &wire.Envelope{}), "must be LOGIN"},
			{true, binary.BigEndian.AppendUint32(nil, 14), "length, 14"},
			{true, append(binary.BigEndian.AppendUint32(nil, 5<<20), make([]byte, 1<<20)...), "length, 5242880"},
			{true, slices.Concat(heartbeat[:len(heartbeat)-1], []byte("x")), "0D 0A"},
			{true, wire.AppendFrame(nil, wire.Header{Kind: 0}, nil), "kind"},
			{true, wire.AppendFrame(nil, wire.Header{ToID: 2, Service: 1, Kind: wire.KindRequest}, []byte("short")), "envelope"},
		} {
			p := greet(t, cfg.Seeds[0])
			if tc.loggedIn {
				p.mustLogIn(cfg.Key, loginOf(cfg.App))
				invalid++
			}
			p.write(tc.bytes)
			if g := p.wantGoAway(wire.CodeProtocol); !strings.Contains(g.Message, tc.want) {
				t.Errorf("got %q, want it to name %q", g.Message, tc.want)
			}
		}
		stillWorks()
		if status, err := c.Admin().App(t.Context(), "billing"); err != nil || status.Invalid != invalid {
			t.Errorf("counted %d invalid frames, want %d; %v", status.Invalid, invalid, err)
		}
	})
}

func TestAHalfSentFrameEndsInAClose(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *soetest.Cluster) {
		stillWorks, cfg := bystander(t, c), c.AddApp("billing")
		half := append(binary.BigEndian.AppendUint32(nil, 60_000), "only this much"...)
		anonymous, loggedIn, l := greet(t, cfg.Seeds[0]), greet(t, cfg.Seeds[0]), loginOf("billing")
		l.HeartbeatMS = 1000
		loggedIn.mustLogIn(cfg.Key, l)
		anonymous.write(half)
		loggedIn.write(half)
		stillWorks()
		loggedIn.wantGoAway(wire.CodeSilent)
		anonymous.wantGoAway(wire.CodeSilent)
	})
}

func TestAClientThatFloodsAndNeverReadsIsDropped(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *soetest.Cluster) {
		stillWorks := bystander(t, c)
		flooder := logIn(t, c.AddApp("flooder"))
		// Each refusal repeats the name, so the answers are as large as the requests.
		request := wire.AppendControl(nil, wire.KindRequest, wire.OpReload, 1, wire.Reload{Apps: []string{strings.Repeat("x", 1<<20)}})
		dropped := func() bool {
			closed, err := c.Admin().Sessions(t.Context(), admin.SessionQuery{App: "flooder", Closed: true})
			if err != nil {
				t.Fatal(err)
			}
			if len(closed) > 0 && closed[0].Reason != wire.CodeSlow {
				t.Fatalf("closed as %s, want slow", closed[0].Reason)
			}
			return len(closed) > 0
		}
		for sent := 0; !dropped(); sent++ {
			if sent > 2000 {
				t.Fatal("the flooder is still connected")
			}
			_ = flooder.conn.SetWriteDeadline(time.Now().Add(testTimeout))
			_, _ = flooder.conn.Write(request) // fails once the router has closed
			stillWorks()
		}
		stillWorks()
	})
}

func TestAFloodOfCancelledCallsDoesNotCloseASlowProvider(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	provider := logIn(t, c.AddApp("billing"), "charge")
	flooder, shop := logIn(t, c.AddApp("flooder", "billing")), logIn(t, c.AddApp("shop", "billing"))
	// Each call cancels the one before it on the slot. Together they are more than an output holds.
	payload := make([]byte, flooder.MaxPayload)
	for range 24 {
		flooder.write(flooder.request(provider, 0, payload))
	}
	flooder.sync()
	shop.write(shop.request(provider, 0, []byte("wanted")))

	// The provider answers nothing, so reading alone must make room again.
	for {
		f := provider.read()
		if f.Header().IsControl() {
			t.Fatalf("the provider got %s", f.Body())
		}
		if e, _ := f.Envelope(); string(e.Payload) == "wanted" {
			return
		}
	}
}

func TestABadCallFailsAloneAndTheConnectionGoesOn(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, withLimits(router.Limits{MaxPayload: 1 << 10}))
	provider, caller := logIn(t, c.AddApp("billing"), "charge"), logIn(t, c.AddApp("shop", "billing"))
	caller.write(caller.request(provider, caller.Slots, nil))
	wantCode(t, caller.readFailure(), wire.CodeBadRequest)
	caller.write(caller.request(provider, 0, bytes.Repeat([]byte("x"), caller.MaxPayload+1)))
	wantCode(t, caller.readFailure(), wire.CodeTooLarge)
	wantCode(t, caller.ask(-40, nil, nil), wire.CodeUnsupported)
	wantCode(t, caller.ask(wire.OpReload, "not an object", nil), wire.CodeBadRequest)
	wantCode(t, caller.ask(wire.OpWindow, wire.Window{Window: -1}, nil), wire.CodeBadRequest)
	caller.write(wire.AppendControl(nil, wire.KindNotice, wire.OpGoAway, 0, nil))
	caller.sync()
	provider.sync()
}

func TestWhatTheStateWouldRefuseNeverReachesTheLog(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	billing, caller := c.AddApp("billing"), logIn(t, c.AddApp("shop", "billing"))
	applied := func() uint64 {
		status, err := c.Admin().Status(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return status.Nodes[0].Applied
	}
	var many []string
	for i := range fsm.MaxServices + 1 {
		many = append(many, "billing/s"+strconv.Itoa(i))
	}
	long := strings.Repeat("x", 1000)
	named, offering := loginOf("billing"), loginOf("billing", long)
	named.Name = long

	const rounds = 5 // more than the node's own console writes meanwhile
	before := applied()
	for range rounds {
		wantCode(t, caller.ask(wire.OpReload, wire.Reload{Services: many}, nil), wire.CodeLimit)
		wantCode(t, caller.ask(wire.OpReload, wire.Reload{Services: []string{"billing/" + long}}, nil), wire.CodeBadRequest)
		wantCode(t, greet(t, billing.Seeds[0]).tryLogIn(billing.Key, named), wire.CodeBadRequest)
		wantCode(t, greet(t, billing.Seeds[0]).tryLogIn(billing.Key, offering), wire.CodeBadRequest)
	}
	if written := applied() - before; written >= rounds {
		t.Errorf("refused requests wrote %d entries", written)
	}
	err := caller.ask(wire.OpReload, wire.Reload{Apps: make([]string, 200_000)}, nil)
	wantCode(t, err, wire.CodeBadRequest)
	if !strings.Contains(err.Message, "a list has more than") {
		t.Errorf("a list far too long was decoded: %v", err)
	}
}

func TestAnAppOverItsQueuedBytesIsRefusedAndOthersAreNot(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, withLimits(router.Limits{MaxPayload: 64 << 10, QueuedBytesPerApp: 256 << 10}))
	provider := logIn(t, c.AddApp("billing"), "charge")
	provider.mustAsk(wire.OpWindow, wire.Window{Window: 0}, nil)
	greedy, modest := logIn(t, c.AddApp("greedy", "billing")), logIn(t, c.AddApp("modest", "billing"))
	payload := make([]byte, 64<<10)
	for slot := range 4 {
		greedy.write(greedy.request(provider, slot, payload))
	}
	if err := greedy.readFailure(); err.Code != wire.CodeOverloaded || err.MaybeRan {
		t.Errorf("got %+v", err)
	}
	modest.write(modest.request(provider, 0, payload))
	modest.sync()
}

func TestNoRefusalRepeatsALongInput(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	console, long := logIn(t, consoleOf(c)), strings.Repeat("7", 50_000)
	check := func(what string, err *wire.Error) {
		t.Helper()
		if err == nil || len(err.Message) > 600 {
			t.Errorf("%s: got %.700v", what, err)
		}
	}
	for op, bodies := range map[int16][]string{
		wire.OpReload:          {`{"check":["LONG"]}`, `{"services":["console/LONG"]}`, `{"callers":[LONG]}`},
		adminapi.OpBacklog:     {`{"name":"LONG"}`},
		adminapi.OpReport:      {`{"started":"LONG"}`},
		adminapi.OpPutApp:      {`{"name":"LONG"}`, `{"name":"a","may_call":["LONG"]}`, `{"id":LONG}`},
		adminapi.OpDeleteApp:   {`{"name":"LONG"}`},
		adminapi.OpPutBans:     {`{"add":[{"cidr":"LONG"}]}`, `{"add":[{"app":"LONG"}]}`, `{"add":[{"expires":"LONG"}]}`},
		adminapi.OpGetSessions: {`{"cidr":"LONG"}`},
		adminapi.OpRemoveNode:  {`{"name":"LONG"}`},
		adminapi.OpPeek:        {`{"app":"console","service":"LONG"}`, `{"app":"console","cursor":"LONG"}`},
	} {
		for _, body := range bodies {
			check(body, console.ask(op, json.RawMessage(strings.ReplaceAll(body, "LONG", long)), nil))
		}
	}
	check("an app's name", greet(t, c.Seeds()[0]).tryLogIn("key", loginOf(long)))
	check("a service's name", greet(t, c.Seeds()[0]).tryLogIn("key", loginOf("a", long)))
}
