package endpointkey

import (
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/internal/wire"
)

func mustNew(t testing.TB, claims Claims) string {
	t.Helper()
	key, err := New(wire.PrivateKey("soe_example"), claims)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func TestAKeyProvesItsClaimsOnlyUnderItsAppsKey(t *testing.T) {
	key := mustNew(t, Claims{Address: "ann@example.org@chat", Expires: 2e9, MayCall: []string{}, Several: true})
	c, private, err := Parse(key)
	if err != nil || !Is(key) {
		t.Fatal(key, err)
	}
	if c.Address != "ann@example.org@chat" || c.Expiry().Unix() != 2e9 || !c.Several || c.List {
		t.Errorf("got %+v", c.Claims)
	}
	if c.MayCall == nil {
		t.Error("a key that may call nothing became one that may call all that its app may")
	}
	if !c.SignedBy(wire.PublicKey("soe_example")) || c.SignedBy(wire.PublicKey("other")) || c.SignedBy(nil) {
		t.Error("only the app's key should fit")
	}
	if !wire.Verify(c.PublicKey, c.Address, []byte("nonce"), wire.Sign(private, c.Address, []byte("nonce"))) {
		t.Error("the secret does not sign for the certificate")
	}
}

func TestAChangedOrShortenedKeyNeverWorks(t *testing.T) {
	key, app := mustNew(t, Claims{Address: "a@b", Expires: 2e9}), wire.PublicKey("soe_example")
	for i := range len(key) {
		changed := []byte(key)
		changed[i] ^= 1
		for _, bad := range []string{key[:i], string(changed)} {
			if c, _, err := Parse(bad); err == nil && c.SignedBy(app) {
				t.Errorf("%s works", bad)
			}
		}
	}
}

func TestBadClaimsAreToldWhy(t *testing.T) {
	for want, claims := range map[string]Claims{
		"NAME@APP":     {Address: "till", Expires: 1},
		"expiry":       {Address: "a@till"},
		"may_call ent": {Address: "a@till", Expires: 1, MayCall: []string{"a b"}},
		"limit is 409": {Address: "a@till", Expires: 1, MayCall: slices.Repeat([]string{"billing"}, 400)},
	} {
		if _, err := New(wire.PrivateKey("k"), claims); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(mustNew(f, Claims{Address: "a@b", Expires: 2e9, MayCall: []string{"c/d*"}}))
	f.Add("soe_ep_eyJ..")
	f.Fuzz(func(t *testing.T, key string) {
		c, _, err := Parse(key)
		if err == nil && (c.check() != nil || !strings.HasPrefix(key, c.Text+".")) {
			t.Errorf("%q gave %+v", key, c)
		}
	})
}
