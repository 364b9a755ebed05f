//go:build linux

package tunnel

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/httpproxy"
	"github.com/soe-router/soe/soetest"
)

func TestAProviderWhoseBackendIsDeadIsSetAside(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	cluster := soetest.NewNode(t)
	cluster.AddApp("web")
	cluster.AddApp("shop", "web")
	live, dead := httptest.NewServer(http.NotFoundHandler()), httptest.NewServer(nil)
	defer live.Close()
	dead.Close()
	for _, backend := range []*httptest.Server{dead, live} {
		upstream, err := httpproxy.NewUpstream(backend.URL)
		must(t, err)
		mux := client.NewMux()
		mux.HandleStream("tcp", Handler(backend.Listener.Addr().String(), func(error) {}))
		mux.HandleHTTP("http", upstream)
		cluster.Dial("web", mux)
	}

	shop := cluster.Dial("shop", nil)
	eventually(t, "the first instance is set aside for both services", func() bool {
		for _, service := range []string{"tcp", "http"} {
			stream, err := shop.OpenStream(ctx, "web", service)
			must(t, err)
			// These two fail at the dead backend.
			_, _ = io.WriteString(stream, "GET / HTTP/1.1\r\nHost: web\r\nConnection: close\r\n\r\n")
			_, _ = io.ReadAll(stream)
			stream.Close()
		}
		app, err := cluster.Admin().App(ctx, "web")
		must(t, err)
		if app.Instances[1].Failures > 0 {
			t.Fatalf("the instance with a live backend has %+v", app.Instances[1])
		}
		return slices.Equal(slices.Sorted(slices.Values(app.Instances[0].SetAside)), []string{"http", "tcp"})
	})
}
