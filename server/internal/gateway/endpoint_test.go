package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server/internal/gateway"
	"github.com/soe-router/soe/server/internal/guard"
)

// endpoint returns a caller with a key for one of the app's endpoints.
func (u caller) endpoint(name string, life time.Duration) caller {
	u.fixture.t.Helper()
	address := name + "@" + u.app
	key, err := client.NewEndpointKey(u.key, client.KeySpec{Address: address, Expires: time.Now().Add(life)})
	must(u.fixture.t, err)
	return caller{fixture: u.fixture, app: address, key: key}
}

func TestEndpointsCallAndAreCalledThroughTheGateway(t *testing.T) {
	s := newFixture(t, nil)
	till, office := s.addApp("till", "till", "svc"), s.addApp("office", "till", "svc")
	const name, inURL = "urn:shop?1@example.com", "urn:shop%3F1@example.com@till"
	shop, anyone := till.endpoint(name, time.Hour), caller{fixture: s}
	mux := client.NewMux()
	mux.Handle("who", func(_ context.Context, req *client.Request) ([]byte, error) { return []byte(req.Caller()), nil })
	mux.HandleHTTP("web", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Soe-Caller")) }))
	device := s.dial(client.Config{Seeds: []string{"ws://" + s.node.GatewayAddress()}, Key: shop.key, Services: mux})
	session := device.Status().Session

	for _, c := range []struct {
		got  result
		want string
	}{
		{office.call(inURL+"/who", ""), "office"},
		{shop.call(inURL+"/who", ""), shop.app},
		{caller{fixture: s, app: "other@till", key: till.key}.call(inURL+"/who", ""), "other@till"},
		{anyone.get("/http/"+inURL+"/web/", "Soe-Authorization: "+shop.app+":"+shop.key), shop.app},
		{anyone.get("/http/"+inURL+"/web/", "Soe-Authorization: "+shop.key), shop.app},
	} {
		if c.got.want(t, 200, "").body != c.want {
			t.Errorf("the caller was %q, and not %q", c.got.body, c.want)
		}
	}
	if status := device.Status(); status.State != client.Connected || status.Session != session {
		t.Errorf("requests with its key have replaced the device: %+v", status)
	}
	office.call("other@till/who", "").want(t, 404, "offline")
	anyone.get("/http/other@till/web/", "Soe-Authorization: office:"+office.key).want(t, 503, "offline")
	office.call("*@till/who", "").want(t, 400, "bad_request")
	caller{fixture: s, app: "till", key: shop.key}.call("svc/echo", "").want(t, 401, "bad_credentials")
	caller{fixture: s, app: shop.app, key: shop.key[:40]}.call("svc/echo", "").want(t, 401, "bad_credentials")
	till.endpoint("old", -time.Hour).call("svc/echo", "").want(t, 401, "key_expired")

	office.call("away@till/who", "", "Soe-Durable: true", "Soe-Fallback: svc/hold").want(t, 400, "bad_request")
	office.call("away@till/who", "", "Soe-Durable: true", "Soe-Fallback: svc/hold", "Soe-Fallback-After: 100ms").want(t, 202, "")
	select {
	case ctx := <-s.held:
		if delivery := client.RequestFrom(ctx).Delivery; delivery.For != "away@till" {
			t.Errorf("the fallback got %+v", delivery)
		}
	case <-s.context().Done():
		t.Fatal("the fallback got nothing")
	}

	_, err := s.admin.AddBans(s.context(), admin.Ban{App: shop.app})
	must(t, err)
	shop.call("svc/echo", "").want(t, 403, "banned")
	till.endpoint("next", time.Hour).call("svc/echo", "").want(t, 200, "")
}

func TestAPooledSessionEndsWithItsKey(t *testing.T) {
	s := newFixture(t, nil)
	shop := s.addApp("till", "svc").endpoint("shop", 2*time.Second)
	shop.call("svc/echo", "").want(t, 200, "")
	eventually(t, "the key is refused", func() bool {
		time.Sleep(50 * time.Millisecond)
		r := shop.call("svc/echo", "")
		return r.status == 401 && r.Code == "key_expired"
	})
}

func TestEndpointsShareTheirAppsPartOfTheGateway(t *testing.T) {
	s := newFixture(t, nil)
	s.useGateway(gateway.Limits{Requests: 8, Sessions: 4}, guard.Limits{})
	till := s.addApp("till", "svc")
	a, b := till.endpoint("a", time.Hour), till.endpoint("b", time.Hour)
	first := a.hold("")
	a.call("svc/echo", "").want(t, 503, "overloaded")
	second := b.hold("")
	till.endpoint("c", time.Hour).call("svc/echo", "").want(t, 503, "overloaded")
	s.addApp("shop", "svc").call("svc/echo", "").want(t, 200, "")
	s.release <- ""
	s.release <- ""
	(<-first).want(t, 200, "")
	(<-second).want(t, 200, "")

	for i := range 10 {
		till.endpoint(fmt.Sprint("user-", i), time.Hour).call("svc/echo", "").want(t, 200, "")
	}
	eventually(t, "the gateway keeps no more than its limit of sessions", func() bool { return len(s.sessions("till")) == 4 })
}

func TestANewKeyForEachRequestLeavesFewSessions(t *testing.T) {
	s := newFixture(t, nil)
	chat := s.addApp("chat", "svc")
	for range 6 {
		chat.endpoint("ada", time.Hour).call("svc/echo", "").want(t, 200, "")
	}
	eventually(t, "the older sessions have ended", func() bool { return len(s.sessions("chat")) <= 3 })
}
