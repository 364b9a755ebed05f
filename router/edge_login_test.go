package router

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

func FuzzSearchingALoginAgreesWithDecodingIt(f *testing.F) {
	f.Add("till", "shop", "", false, false)
	f.Add("till", "shop", "endpoint", true, false)
	f.Add("endpoint", "", `"endpoint":"x"`, false, false)
	f.Add("console", "", "app", false, true)
	f.Add("consoles", "", "", false, true)
	f.Fuzz(func(t *testing.T, app, endpoint, name string, callOnly, pinned bool) {
		login := wire.Login{App: app, Name: name, EndpointLogin: wire.EndpointLogin{Endpoint: endpoint, CallOnly: callOnly}}
		want := endpoint != "" && !callOnly || pinned && app != names.ConsoleApp
		compact, _ := json.Marshal(login)
		indented, _ := json.MarshalIndent(login, "", "\t")
		for _, body := range [][]byte{compact, indented} {
			if staysAtEdge(body, pinned) != want {
				t.Errorf("for %s it does not say %v", body, want)
			}
		}
		staysAtEdge([]byte(strings.Join([]string{app, endpoint, name}, `"`)), pinned) // no text may make it panic
	})
}
