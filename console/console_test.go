package console_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console"
	"github.com/soe-router/soe/soetest"
)

func TestAConsoleRunsOutsideANodeWithOnlyItsRequiredFields(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("billing")
	cfg := console.Config{
		AdminKeys: []string{c.AdminKey()},
		Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, c.Seeds()[0])
		},
		Status: func(context.Context) admin.Status { return admin.Status{} },
	}
	for missing, change := range map[string]func(*console.Config){
		"AdminKeys":       func(cfg *console.Config) { cfg.AdminKeys = nil },
		"a key with text": func(cfg *console.Config) { cfg.AdminKeys = []string{" "} },
		"Dialer":          func(cfg *console.Config) { cfg.Dialer = nil },
		"Status":          func(cfg *console.Config) { cfg.Status = nil },
	} {
		incomplete := cfg
		change(&incomplete)
		if _, err := console.Start(incomplete); err == nil {
			t.Errorf("a console started without %s", missing)
		}
	}

	handler, err := console.Start(cfg)
	must(t, err)
	defer handler.Close()
	web := httptest.NewServer(http.StripPrefix("/soe", handler))
	defer web.Close()
	for key, want := range map[string]int{c.AdminKey(): http.StatusOK, "a wrong key": http.StatusUnauthorized} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, web.URL+"/soe/api/v1/me", nil)
		must(t, err)
		req.Header.Set("Authorization", "Bearer "+key)
		response, err := web.Client().Do(req)
		must(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("below a prefix it answered %d, want %d", response.StatusCode, want)
		}
	}
	root := httptest.NewServer(handler)
	defer root.Close()
	bearer(t, root.URL, c.AdminKey()).await("/apps", `"billing"`)
}
