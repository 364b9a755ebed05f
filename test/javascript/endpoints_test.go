//go:build linux

package javascript

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// handleEndpointChecks provides what client/js/test/peer/endpoint_checks.js calls.
func handleEndpointChecks(mux *client.Mux, seeds []string) {
	mux.Handle("who", func(_ context.Context, req *client.Request) ([]byte, error) {
		return fmt.Appendf(nil, "%q", req.Caller()), nil
	})
	mux.Handle("endpoint-key", client.Func(func(_ context.Context, in struct{ Key, Address string }) (string, error) {
		return client.NewEndpointKey(in.Key, client.KeySpec{Address: in.Address, Expires: time.Now().Add(time.Hour)})
	}))
	mux.Handle("who-with-key", client.Func(func(ctx context.Context, key string) (string, error) {
		conn, err := client.Dial(ctx, client.Config{Seeds: seeds, Key: key})
		if err != nil {
			return "", err
		}
		defer conn.Close()
		return client.Invoke[string](ctx, conn, "go", "who", nil)
	}))
}

// A fleetMember is what the JavaScript peer reports of one of its endpoints.
type fleetMember struct {
	Session    uint64
	Leader     string
	Reconnects int
	// Seen has the changes of presence that its watch has yielded.
	Seen []string
}

func TestEndpointsOnOtherNodesStayConnectedAndMissNoPresenceWhenTheLeaderDies(t *testing.T) {
	inEachRuntime(t, func(t *testing.T, start runtime) {
		c, seeds := startCluster(t, 3)
		cfg := c.AddApp("go", "js", "till")
		cfg.Timeout, cfg.Grace = rig.Timeout, 30*time.Second
		conn, till := c.Login(cfg), c.AddApp("till", "till")
		startPeer(t, c, seeds, start)
		// There is one endpoint for each node, with the node's number as its name. It dials only that node.
		callPeer[any](t, conn, "start-fleet", map[string]any{"app": till.App, "key": till.Key, "seeds": seeds})

		var want []string
		visit := func() {
			cfg := till
			cfg.App = fmt.Sprintf("visitor%d@till", len(want))
			rig.Must(t, c.Login(cfg).Shutdown(rig.Context(t)))
			want = append(want, cfg.App+" true", cfg.App+" false")
		}
		for range 2 {
			visit()
			before, killed := callPeer[[]fleetMember](t, conn, "fleet", nil), c.Leader()
			killed.Kill()
			visit()
			c.StartAll()

			var after []fleetMember
			rig.Eventually(t, func() error {
				after = callPeer[[]fleetMember](t, conn, "fleet", nil)
				for i, m := range after {
					if m.Leader != c.Leader().Name || !slices.Equal(m.Seen, want) {
						return fmt.Errorf("endpoint %d is %+v, and should have seen %q", i, m, want)
					}
				}
				return nil
			})
			for i, m := range after {
				if reconnected := m.Reconnects > before[i].Reconnects; m.Session != before[i].Session || reconnected != (c.Nodes[i] == killed) {
					t.Errorf("%s was killed, and the endpoint at %s went from %+v to %+v", killed.Name, c.Nodes[i].Name, before[i], m)
				}
				name, err := conn.Call(rig.Context(t), fmt.Sprintf("%d@till", i), "name", nil)
				if err != nil || string(name) != fmt.Sprint(i) {
					t.Errorf("endpoint %d answered %q, %v", i, name, err)
				}
			}
		}
	})
}
