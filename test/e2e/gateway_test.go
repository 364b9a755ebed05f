//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// The provider is "soe provide --http" on WebSockets, so both ends of each call are plain HTTP.
func TestHTTPRequestsInFlightSurviveALeadersDeathAndTheirGatewaysStop(t *testing.T) {
	c := rig.New(t, rig.Options{Nodes: 3, Gateway: true})
	c.StartAll()

	var runs atomic.Int32
	release := make(chan struct{})
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the answer shows what came
		runs.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
		fmt.Fprintf(w, "%s from %s", body, r.Header.Get("Soe-Caller"))
	}))
	t.Cleanup(service.Close)
	provider := c.Command("provide", "charge", "--http", service.URL, "--seeds", strings.Join(c.GatewaySeeds(), ","), "--app", "billing", "--key", c.AddApp("billing").Key)
	provider.WaitFor("Providing")
	key := c.AddApp("shop", "billing").Key

	const inFlight = 20
	// mustSurvive holds requests at the service while the fault happens.
	mustSurvive := func(through *rig.Node, fault func()) {
		t.Helper()
		runs.Store(0)
		ctx := rig.Context(t)
		var requests sync.WaitGroup
		for i := range inFlight {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+through.GatewayAddress()+"/call/billing/charge", strings.NewReader(fmt.Sprint(i)))
			rig.Must(t, err)
			request.SetBasicAuth("shop", key)
			request.Header.Set("Soe-Timeout", rig.Timeout.String())
			requests.Go(func() {
				response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
				if err != nil {
					t.Error(err)
					return
				}
				defer response.Body.Close()
				if body, _ := io.ReadAll(response.Body); string(body) != fmt.Sprint(i, " from shop") {
					t.Errorf("request %d got %s: %s", i, response.Status, body)
				}
			})
		}
		rig.Eventually(t, func() error {
			if n := runs.Load(); n < inFlight {
				return fmt.Errorf("%d requests have reached the service", n)
			}
			return nil
		})
		fault()
		for range inFlight {
			select {
			case release <- struct{}{}:
			case <-ctx.Done():
			}
		}
		requests.Wait()
		if n := runs.Load(); n != inFlight {
			t.Errorf("%d requests ran %d times", inFlight, n)
		}
	}

	leader := c.Leader()
	mustSurvive(c.Others(leader)[0], leader.Kill)
	c.StartAll()

	leader = c.Leader()
	mustSurvive(leader, func() {
		leader.Signal(syscall.SIGTERM)
		leader.WaitFor("stopping")
	})
	if code := leader.Wait(); code != 0 {
		t.Errorf("the node exited with %d", code)
	}
}
