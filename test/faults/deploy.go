//go:build linux

package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

// deployedProvider is the number of the provider that is replaced. Three others stay.
const deployedProvider = 4

// rollingDeploy replaces a provider of the main load twice. The leader is killed
// during the first shutdown, and right after the second.
func rollingDeploy(in *Injector) {
	provider := in.deployVersion(0)
	for version, killDuring := range []bool{true, false} {
		waiting := in.callVersion(version + 1)
		in.settle(in.Load)
		leader, stopped := in.cluster.Leader(), make(chan error, 1)
		go func(ctx context.Context, old *client.Client) { stopped <- old.Shutdown(ctx) }(rig.Context(in.t), provider)
		if killDuring {
			time.Sleep(time.Duration(in.random.Int64N(int64(3 * time.Millisecond))))
			leader.Kill()
			rig.Must(in.t, <-stopped)
		} else {
			rig.Must(in.t, <-stopped)
			leader.Kill()
		}
		in.waitForNewLeader(leader)
		in.cluster.StartAll()
		provider = in.deployVersion(version + 1)
		if err := <-waiting; err != nil {
			in.t.Errorf("%s: a call that waited in the router failed: %v", in.outcome.Fault, err)
		}
	}
	rig.Must(in.t, provider.Shutdown(rig.Context(in.t)))
}

// versionService names a service that only that version of the provider has.
func versionService(version int) string { return fmt.Sprint("version-", version) }

// deployVersion starts a provider that takes a share of the main load's calls and new streams.
func (in *Injector) deployVersion(version int) *client.Client {
	cfg := in.Load.Provider()
	cfg.Services = verify.Services(false, func(payload []byte) { in.Load.Ran(deployedProvider, payload) })
	cfg.Services.Handle(versionService(version), func(context.Context, *client.Request) ([]byte, error) { return nil, nil })
	return in.cluster.Login(cfg)
}

// callVersion starts a call that waits in the router until the version is deployed.
func (in *Injector) callVersion(version int) <-chan error {
	clients, ctx, result := in.Load.Clients(), rig.Context(in.t), make(chan error, 1)
	go func() {
		_, err := clients[len(clients)-1].Call(ctx, in.Load.Provider().App, versionService(version), nil, client.Wait())
		result <- err
	}()
	return result
}
