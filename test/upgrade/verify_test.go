//go:build linux

package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/soe-router/soe/test/rig"
)

// A verifyLoad is one "soe verify" process for each of several versions. Each process
// makes calls and posts with its version's Go client, and checks them.
type verifyLoad struct {
	t         *testing.T
	cluster   *rig.Cluster
	versions  []version
	processes []*rig.Process
}

// startVerify returns once each version's calls and posts are flowing.
func startVerify(t *testing.T, c *rig.Cluster, versions []version, args ...string) *verifyLoad {
	t.Helper()
	l := &verifyLoad{t: t, cluster: c, versions: versions}
	args = append([]string{"verify", "--callers=8", "--pause=10ms", "--output=json"}, args...)
	for _, v := range versions {
		p := c.CommandOf(v.binary, args...)
		p.WaitFor("Break the cluster now")
		l.processes = append(l.processes, p)
	}
	l.waitForProgress()
	return l
}

// progress counts a provider app's finished calls, delivered messages and bytes sent in streams.
type progress struct{ calls, messages, streamBytes uint64 }

// readProgress returns the leader's counts for the provider app of each process.
func (l *verifyLoad) readProgress() (map[string]progress, error) {
	ctx := rig.Context(l.t)
	mailboxes, err := l.cluster.Admin().Mailboxes(ctx)
	if err != nil {
		return nil, err
	}
	counts := map[string]progress{}
	for _, mailbox := range mailboxes {
		if !strings.HasPrefix(mailbox.App, "verify-") {
			continue
		}
		app, err := l.cluster.Admin().App(ctx, mailbox.App)
		if err != nil {
			return nil, err
		}
		counts[app.Name] = progress{app.Calls, mailbox.Delivered, app.StreamBytesOut}
	}
	if len(counts) != len(l.processes) {
		return nil, fmt.Errorf("%d processes have the mailboxes %v", len(l.processes), counts)
	}
	return counts, nil
}

// waitForProgress waits until the present leader has routed more calls and delivered
// more messages for each process. Without it a step could end before the load met it.
func (l *verifyLoad) waitForProgress() {
	l.t.Helper()
	const calls, messages = 200, 20
	var before map[string]progress
	rig.Eventually(l.t, func() error {
		now, err := l.readProgress()
		if err != nil {
			return err
		}
		if before == nil {
			before = now
		}
		for app, p := range now {
			if p.calls < before[app].calls+calls || p.messages < before[app].messages+messages {
				return fmt.Errorf("%s has only gone from %+v to %+v", app, before[app], p)
			}
		}
		return nil
	})
}

// waitForStreams waits until the provider of each process has sent bytes in a stream.
func (l *verifyLoad) waitForStreams() {
	l.t.Helper()
	rig.Eventually(l.t, func() error {
		now, err := l.readProgress()
		for app, p := range now {
			if p.streamBytes == 0 {
				return fmt.Errorf("%s has sent nothing in a stream", app)
			}
		}
		return err
	})
}

// stop ends the processes. It returns nil if each has made calls and posts, and found
// none lost, repeated, reordered or wrongly answered.
func (l *verifyLoad) stop() error {
	l.t.Helper()
	for _, p := range l.processes {
		p.Signal(syscall.SIGINT)
	}
	var problems []error
	for i, p := range l.processes {
		code := p.Wait()
		var report struct {
			OK              bool
			Calls, Messages int
			LongestGap      int `json:"longest_gap_ms"`
		}
		err := json.Unmarshal([]byte(p.Stdout.String()), &report)
		if code != 0 || err != nil || !report.OK || report.Calls == 0 || report.Messages == 0 {
			problems = append(problems, fmt.Errorf("the %s's soe verify exited with %d:\n%.3000s\n%.3000s", l.versions[i].name, code, &p.Stderr, &p.Stdout))
		}
		l.t.Logf("the %s's soe verify: %+v", l.versions[i].name, report)
	}
	return errors.Join(problems...)
}

func TestTheVerifyLoadFailsWhenCallsAreLost(t *testing.T) {
	c := rig.Start(t, 1)
	load := startVerify(t, c, []version{{name: "tree", binary: rig.Binary(t)}}, "--deadline=2s")
	c.KillAll()
	load.processes[0].WaitFor("  lost  ")
	c.StartAll()
	mustContain(t, fmt.Sprint(load.stop()), "exited with 1", "lost")
}
