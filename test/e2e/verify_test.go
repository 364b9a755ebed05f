//go:build linux

package e2e

import (
	"encoding/json"
	"syscall"
	"testing"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/rig"
)

func TestVerifyCleansUpOnCtrlCJustAfterTheLeaderFroze(t *testing.T) {
	c := rig.Start(t, 3)
	p := c.Command("verify", "-o", "json")
	p.WaitFor("Break the cluster now")
	first := c.Leader()
	first.Kill()
	c.StartAll()
	p.WaitFor(c.Leader().Name + ", in term")

	// Unlike a dead leader, a frozen one is not replaced before the clean-up starts.
	c.Leader().Freeze()
	p.Signal(syscall.SIGINT)
	if code := p.Wait(); code != 0 {
		t.Fatalf("soe verify exited with %d:\n%s%s", code, &p.Stdout, &p.Stderr)
	}
	var report struct {
		OK bool
		verify.Counts
		Gaps []struct{ MS int }
	}
	rig.Must(t, json.Unmarshal([]byte(p.Stdout.String()), &report))
	if !report.OK || report.Calls == 0 || report.Violations() > 0 || len(report.Gaps) == 0 {
		t.Errorf("the report is %s", &p.Stdout)
	}
	if apps, err := c.Admin().Apps(rig.Context(t)); err != nil || len(apps) != 1 {
		t.Errorf("beside the console, the apps are %+v, %v", apps, err)
	}
}
