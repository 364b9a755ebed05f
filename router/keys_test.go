package router_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
	"github.com/soe-router/soe/soetest"
)

// withEndpointKey returns the config of one of the app's endpoints. Its key lasts an
// hour, unless the claims say otherwise.
func withEndpointKey(t testing.TB, app client.Config, name string, claims endpointkey.Claims) client.Config {
	t.Helper()
	claims.Address = name + "@" + app.App
	if claims.Expires == 0 {
		claims.Expires = time.Now().Add(time.Hour).Unix()
	}
	key, err := endpointkey.New(wire.PrivateKey(app.Key), claims)
	if err != nil {
		t.Fatal(err)
	}
	app.App, app.Key = claims.Address, key
	return app
}

func keyFor(t testing.TB, app client.Config, name string) client.Config {
	t.Helper()
	return withEndpointKey(t, app, name, endpointkey.Claims{})
}

func tryLogIn(t *testing.T, cfg client.Config, services ...string) *wire.Error {
	t.Helper()
	return greet(t, cfg.Seeds[0]).tryLogIn(cfg.Key, loginOf(cfg.App, services...))
}

func logInToCall(t *testing.T, cfg client.Config) (*peer, *wire.Error) {
	t.Helper()
	p, l := greet(t, cfg.Seeds[0]), loginOf(cfg.App)
	l.CallOnly = true
	return p, p.tryLogIn(cfg.Key, l)
}

func (p *peer) renew(cfg client.Config) *wire.Error {
	p.t.Helper()
	var q wire.Renew
	q.Certificate, q.Signature = sign(cfg.Key, cfg.App, binary.BigEndian.AppendUint64(nil, p.Session))
	return p.ask(wire.OpRenew, q, nil)
}

func wantRefusal(t *testing.T, err *wire.Error, code, text string) {
	t.Helper()
	if err == nil || err.Code != code || !strings.Contains(err.Message, text) {
		t.Errorf("got %v, want %s about %q", err, code, text)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnEndpointsKeyWorksOnlyForItsNameAndUntilItExpires(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	till, other := c.AddApp("till"), c.AddApp("other")
	shop := keyFor(t, till, "ann@example.com")
	if p := logIn(t, shop, "price"); p.Sn != 0 || len(p.Services) != 1 {
		t.Errorf("got %+v", p.Welcome)
	}
	logIn(t, client.Config{Seeds: till.Seeds, App: "any@till", Key: till.Key})

	other.App = "till"
	for _, tc := range []struct{ address, key, code, text string }{
		{"bob@till", shop.Key, wire.CodeBadCredentials, "the key is for"},
		{"till", shop.Key, wire.CodeBadRequest, "endpoint's name"},
		{"bob@till", keyFor(t, other, "bob").Key, wire.CodeBadCredentials, "made from its app's present key"},
		{"bob@till", other.Key, wire.CodeBadCredentials, "no app"},
		{"bob@till", withEndpointKey(t, till, "bob", endpointkey.Claims{Expires: 1}).Key, wire.CodeKeyExpired, "1970"},
		{"a*b@till", till.Key, wire.CodeBadRequest, "character"},
		{"bob@console", c.AdminKey(), wire.CodeBadRequest, "has no endpoints"},
	} {
		wantRefusal(t, tryLogIn(t, client.Config{Seeds: till.Seeds, App: tc.address, Key: tc.key}), tc.code, tc.text)
	}

	// A certificate is public, and is nothing without its secret.
	p, l := greet(t, till.Seeds[0]), loginOf(shop.App)
	l.Certificate, _ = sign(shop.Key, shop.App, nil)
	_, l.Signature = sign(keyFor(t, till, "bob").Key, shop.App, p.hello.Nonce)
	wantCode(t, p.ask(wire.OpLogin, l, nil), wire.CodeBadCredentials)
}

func TestATokenFindsOnlyASessionOfItsOwnName(t *testing.T) {
	t.Parallel()
	till := soetest.NewNode(t).AddApp("till")
	bob := keyFor(t, till, "bob")
	for _, owner := range []*peer{logIn(t, till), logIn(t, keyFor(t, till, "ann"))} {
		l := loginOf(bob.App)
		l.Token, l.Resume = owner.login.Token, true
		wantCode(t, greet(t, till.Seeds[0]).tryLogIn(bob.Key, l), wire.CodeSessionExpired)
		owner.sync()
	}
}

func TestTheNewerLoginOfANameWinsAndTheOlderStaysOut(t *testing.T) {
	t.Parallel()
	shop := keyFor(t, soetest.NewNode(t).AddApp("till"), "shop")
	older := logIn(t, shop, "price")
	caller, err := logInToCall(t, shop)
	if err != nil {
		t.Fatal(err)
	}
	older.sync()

	// Only the key can allow several.
	newer, l := greet(t, shop.Seeds[0]), loginOf(shop.App, "price")
	l.Several = true
	newer.mustLogIn(shop.Key, l)
	older.wantGoAway(wire.CodeReplaced)
	_, err = older.resume(shop)
	wantCode(t, err, wire.CodeReplaced)
	caller.sync()
	eventually(t, "an epoch has begun for the departure", func() bool {
		var reply wire.HeartbeatReply
		caller.mustAsk(wire.OpHeartbeat, nil, &reply)
		return reply.Epoch == older.Epoch+1
	})

	newer.mustAsk(wire.OpLogout, nil, nil)
	_, err = older.resume(shop)
	wantCode(t, err, wire.CodeSessionExpired)
}

func TestAKeyCanAllowSeveralLogins(t *testing.T) {
	t.Parallel()
	ann := withEndpointKey(t, soetest.NewNode(t).AddApp("chat"), "ann", endpointkey.Claims{Several: true})
	first, second := logIn(t, ann), logIn(t, ann)
	first.mustAsk(wire.OpLogout, nil, nil)
	second.sync()
	_, err := first.resume(ann)
	wantCode(t, err, wire.CodeSessionExpired)
}

func TestASessionEndsWithItsKeyUnlessThatIsRenewed(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	till := c.AddApp("till")
	ann, bob := logIn(t, keyFor(t, till, "ann")), logIn(t, keyFor(t, till, "bob"))
	soon := endpointkey.Claims{Expires: time.Now().Unix() + 3}
	for _, err := range []*wire.Error{
		ann.renew(withEndpointKey(t, till, "ann", soon)), bob.renew(withEndpointKey(t, till, "bob", soon)), ann.renew(keyFor(t, till, "ann")),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	wantCode(t, ann.renew(keyFor(t, till, "bob")), wire.CodeBadCredentials)
	wantCode(t, ann.renew(keyFor(t, client.Config{App: "till", Key: "another key"}, "ann")), wire.CodeBadCredentials)
	wantCode(t, ann.renew(withEndpointKey(t, till, "ann", endpointkey.Claims{Expires: 1})), wire.CodeKeyExpired)
	wantCode(t, logIn(t, till).renew(keyFor(t, till, "ann")), wire.CodeBadRequest)

	bob.wantGoAway(wire.CodeKeyExpired)
	ann.sync()
}

func TestEndpointsKeysLastAsLongAsTheKeyThatMadeThem(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	old := c.AddApp("till")
	ann := logIn(t, keyFor(t, old, "ann"))
	rotated := old
	_, key, err := c.Admin().RotateKey(t.Context(), "till", time.Hour)
	must(t, err)
	rotated.Key = key
	bob := logIn(t, keyFor(t, old, "bob"))
	if err := ann.renew(keyFor(t, rotated, "ann")); err != nil {
		t.Fatal(err)
	}

	_, err = c.Admin().UpdateApp(t.Context(), admin.App{Name: "till", PreviousUntil: time.Now().Add(300 * time.Millisecond)})
	must(t, err)
	bob.wantGoAway(wire.CodeRevoked)
	if bob.rotation.AppKey == nil {
		t.Error("bob was not told that his key would end")
	}
	wantCode(t, tryLogIn(t, keyFor(t, old, "bob")), wire.CodeBadCredentials)
	ann.sync()
}

func TestABanCutsOneEndpointOrAllOfAnApp(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	till := c.AddApp("till")
	cfg := keyFor(t, till, "shop")
	shop, neighbour, instance := logIn(t, cfg), logIn(t, keyFor(t, till, "shop2")), logIn(t, till)
	caller, _ := logInToCall(t, cfg)

	must(t, c.Admin().ChangeBans(t.Context(), []admin.Ban{{App: "shop@till", Reason: "stolen"}}, nil))
	if g := shop.wantGoAway(wire.CodeBanned); g.Message != "endpoint shop@till is banned: stolen" {
		t.Errorf("got %q", g.Message)
	}
	caller.wantGoAway(wire.CodeBanned)
	wantCode(t, tryLogIn(t, cfg), wire.CodeBanned)
	neighbour.sync()
	instance.sync()

	must(t, c.Admin().ChangeBans(t.Context(), []admin.Ban{{App: "till"}}, nil))
	neighbour.wantGoAway(wire.CodeBanned)
	wantCode(t, tryLogIn(t, keyFor(t, till, "shop3")), wire.CodeBanned)
}

func TestEndpointsHaveALimitOfSessionsOfTheirOwn(t *testing.T) {
	t.Parallel()
	till := soetest.NewNode(t, withLimits(router.Limits{SessionsPerApp: 1, EndpointSessionsPerApp: 2})).AddApp("till")
	logIn(t, keyFor(t, till, "a"))
	logIn(t, keyFor(t, till, "b"))
	for range 2 { // the first refusal does not use up its new service names
		wantRefusal(t, tryLogIn(t, keyFor(t, till, "c"), numbered("s", 40)...), wire.CodeLimit, "2 sessions of endpoints")
	}
	logIn(t, keyFor(t, till, "b")) // it takes the place of the session that it replaces
	logIn(t, till)
	wantRefusal(t, tryLogIn(t, till), wire.CodeLimit, "limit of 1 session")
}

func numbered(prefix string, n int) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprint(prefix, i))
	}
	return texts
}

func TestOneNameCannotUseUpItsAppsServiceNames(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	till := c.AddApp("till", "office")
	c.AddApp("office")
	ann := withEndpointKey(t, till, "ann", endpointkey.Claims{Several: true})
	wantRefusal(t, tryLogIn(t, ann, numbered("a", 65)...), wire.CodeLimit, "cannot offer 65")
	first := logIn(t, ann, numbered("a", 60)...)
	wantRefusal(t, tryLogIn(t, ann, numbered("b", 5)...), wire.CodeLimit, "cannot offer 65")
	first.mustAsk(wire.OpLogout, nil, nil)
	wantRefusal(t, tryLogIn(t, ann, numbered("b", 5)...), wire.CodeLimit, "64 a day")
	logIn(t, ann, numbered("a", 60)...)

	caller := logIn(t, ann)
	caller.mustAsk(wire.OpReload, wire.Reload{Services: numbered("office/s", 4)}, nil)
	wantRefusal(t, caller.ask(wire.OpReload, wire.Reload{Services: numbered("office/s", 5)}, nil), wire.CodeLimit, "64 a day")

	bob, l := keyFor(t, till, "bob"), loginOf("bob@till", "pinned")
	l.Services[0].ID = 500
	wantRefusal(t, greet(t, till.Seeds[0]).tryLogIn(bob.Key, l), wire.CodeBadRequest, "cannot choose the id")
	logIn(t, bob, numbered("b", 5)...)
	logIn(t, client.Config{Seeds: till.Seeds, App: "ann@till", Key: till.Key}, numbered("c", 100)...)
}

func TestAKeyNarrowsWhatItsAppMayCallUntilItIsRenewed(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	till, office := c.AddApp("till", "office"), logIn(t, c.AddApp("office"), "refund", "report")
	c.AddApp("bank")
	shop := logIn(t, withEndpointKey(t, till, "shop", endpointkey.Claims{MayCall: []string{"office/rep*", "bank"}}))
	var routes wire.Routes
	shop.mustAsk(wire.OpReload, wire.Reload{Check: []string{"office/refund", "office/report", "bank/pay"}}, &routes)
	if got := fmt.Sprint(routes.Denied); got != "[office/refund bank/pay]" {
		t.Errorf("denied %s", got)
	}
	shop.write(shop.request(office, 0, nil))
	wantCode(t, shop.readFailure(), wire.CodeNotAuthorized)

	if err := shop.renew(keyFor(t, till, "shop")); err != nil {
		t.Fatal(err)
	}
	shop.write(shop.request(office, 0, nil))
	office.readCall(wire.KindRequest)
}

func TestOneNameHasARateOfLoginsOfItsOwn(t *testing.T) {
	t.Parallel()
	till := soetest.NewNode(t).AddApp("till")
	cfg := keyFor(t, till, "ann")
	ann := logIn(t, cfg)
	var refusal *wire.Error
	for deadline := time.Now().Add(testTimeout); (refusal == nil || refusal.Code != wire.CodeLimit) && time.Now().Before(deadline); {
		refusal = ann.ask(wire.OpRenew, wire.Renew{}, nil)
	}
	wantRefusal(t, refusal, wire.CodeLimit, "20 logins and renewals per second")
	if refusal != nil && refusal.RetryAfterMS == 0 {
		t.Error("the refusal does not say when to come back")
	}
	logIn(t, keyFor(t, till, "bob"))
	logIn(t, client.Config{Seeds: till.Seeds, App: cfg.App, Key: till.Key})
}
