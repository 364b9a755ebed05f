//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

// The steps are those of docs/traffic.md. Each provider answers with its own name.
func TestACanaryKeepsItsShareAndItsKeysAcrossAKilledLeader(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3)
	billing, shopConfig := c.AddApp("billing"), c.AddApp("shop", "bill*")
	provide := func(name string, flags ...string) *rig.Process {
		args := append([]string{"provide", "charge", "--app", "billing", "--key", billing.Key}, flags...)
		p := c.Command(append(args, "--", "printf", name)...)
		p.WaitFor("Providing")
		return p
	}
	old := provide("old", "--label", "version=1")
	provide("standby", "--standby")
	_, note := c.Run(0, "app", "update", "billing", "--split", "version=1:10")
	mustContain(t, note, "gets all calls, and not 10%")
	_, note = c.Run(0, "app", "update", "billing", "--split", "version=2:10")
	mustContain(t, note, "No instance of billing has the label version=2")
	canary := provide("canary", "--label", "version=2,zone=a")

	shop := c.Login(shopConfig)
	call := func(options ...client.CallOption) string {
		answer, err := shop.Call(rig.Context(t), "billing", "charge", nil, options...)
		if err != nil {
			t.Errorf("a call failed: %v", err)
		}
		return string(answer)
	}
	wantShares := func(calls int, want map[string]int) {
		t.Helper()
		got := map[string]int{}
		for range calls {
			got[call()]++
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("the calls went to %v, and should go to %v", got, want)
		}
	}
	sidesOfKeys := func() (sides []string) {
		for key := range 20 {
			sides = append(sides, call(client.OrderKey(fmt.Sprint("user-", key))))
		}
		return sides
	}
	awaitInstances := func(n int) {
		rig.Eventually(t, func() error {
			if app, err := c.Admin().App(rig.Context(t), "billing"); err != nil || app.Online != n || len(app.Instances) != n {
				return fmt.Errorf("billing has %+v: %w", app.Instances, err)
			}
			return nil
		})
	}
	wantShares(40, map[string]int{"old": 36, "canary": 4})
	selected, _ := c.Run(0, "call", "billing", "charge", "--select", "version=2", "--app", "shop", "--key", shopConfig.Key)
	mustContain(t, selected, "canary")
	c.Run(0, "app", "update", "billing", "--split", "version=2:50")
	sides := fmt.Sprint(sidesOfKeys())
	mustContain(t, sides, "old", "canary")

	// While the leader dies, no call fails or goes to the standby. One may change sides, if its
	// own takes seconds to resume.
	leader := c.Leader()
	var calling sync.WaitGroup
	calling.Go(func() {
		for running := true; running; {
			running = leader.Running()
			if got := fmt.Sprint(sidesOfKeys()); strings.Contains(got, "standby") {
				t.Errorf("the keys went to %s", got)
			}
		}
	})
	call()
	leader.Kill()
	calling.Wait()
	awaitInstances(3)
	if got := fmt.Sprint(sidesOfKeys()); got != sides {
		t.Errorf("the keys went to %s, and now go to %s", sides, got)
	}
	wantShares(20, map[string]int{"old": 10, "canary": 10})

	// The canary's figures outlive it, and the standby waits until no other is left.
	before := labelStats(t, c, "2")
	canary.Signal(syscall.SIGTERM)
	canary.MustExit(0)
	awaitInstances(2)
	wantShares(4, map[string]int{"old": 4})
	metric := c.Leader().Metric(`soe_label_calls_total{app="billing",label="version",value="2"}`)
	if after := labelStats(t, c, "2"); before.Calls < 10 || after.Calls != before.Calls || after.Instances != 0 || metric != float64(after.Calls) {
		t.Errorf("the canary had %+v, and has %+v, with the metric %v", before, after, metric)
	}
	old.Signal(syscall.SIGTERM)
	old.MustExit(0)
	wantShares(2, map[string]int{"standby": 2})
	shown, _ := c.Run(0, "app", "show", "billing")
	mustContain(t, strings.Join(strings.Fields(shown), " "), "50% to version=2", "standby", "no version 1 1 0 2 0 0")
}

func labelStats(t *testing.T, c *rig.Cluster, version string) admin.LabelStats {
	t.Helper()
	app, err := c.Admin().App(rig.Context(t), "billing")
	rig.Must(t, err)
	for _, l := range app.Labels {
		if l.Name == "version" && l.Value == version {
			return l
		}
	}
	t.Fatalf("version %s is not among %+v", version, app.Labels)
	return admin.LabelStats{}
}
