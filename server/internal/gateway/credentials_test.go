package gateway

import (
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/endpointkey"
)

func FuzzAnAppsCredentialsEndAtTheFirstColon(f *testing.F) {
	key, err := client.NewEndpointKey("key", client.KeySpec{Address: "a:b@till", Expires: time.Now()})
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{"", "shop", "shop:ke@y:s", "a@till:key", "a:b@till:" + key, key, ":" + key[:20]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		app, key, err := parseCredentials(text)
		switch first, _, _ := strings.Cut(text, ":"); {
		case err != nil:
		case !strings.Contains(text, key):
			t.Errorf("%q has the key %q", text, key)
		case endpointkey.Is(key) && !strings.Contains(key, ":"):
			if app == "" {
				t.Errorf("%q has an endpoint's key and no address", text)
			}
		case app != first:
			t.Errorf("%q has the app %q", text, app)
		}
	})
}
