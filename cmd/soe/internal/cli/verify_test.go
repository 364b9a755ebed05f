package cli

import (
	"context"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/soetest"
)

type verifyOutput struct {
	OK bool
	verify.Counts
	Gaps     []struct{ MS int }
	Findings []verify.Finding `json:"violations"`
}

func startVerify(s shell, args ...string) *job {
	j := s.start(append([]string{"verify", "--callers", "4", "--pause", "1ms"}, args...)...)
	j.stderr.waitFor(s.t, "Break the cluster now")
	return j
}

// verifyApps returns the temporary apps that exist.
func verifyApps(t *testing.T, c *soetest.Cluster) (names []string) {
	t.Helper()
	apps, err := c.Admin().Apps(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, app := range apps {
		if strings.HasPrefix(app.Name, "verify-") {
			names = append(names, app.Name)
		}
	}
	return names
}

func TestVerifyListsAnOutageAsAGapAndCleansUp(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	j := startVerify(adminShell(t, c), "--min-gap", "2ms")
	c.Stop(0)
	j.stop()
	j.stderr.waitFor(t, "Waiting for the cluster")
	c.Start(0)
	j.exits(exitDone, "no call succeeded for")
	contains(t, j.stdout.String(), "GAP AT", "REORDERED", "LONGEST STALL")
	if left := verifyApps(t, c); left != nil {
		t.Errorf("it left %q", left)
	}

	if r := asJSON[verifyOutput](adminShell(t, c), "verify", "--duration", "200ms", "--callers", "1"); !r.OK || r.Calls == 0 || r.Streams == 0 {
		t.Errorf("got %+v", r)
	}
}

func TestVerifyFailsWhenAProviderAnswersWithoutRunning(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	j := startVerify(adminShell(t, c), "-o", "json")
	app := verifyApps(t, c)[1]
	_, key, err := c.Admin().RotateKey(t.Context(), app, testTimeout)
	if err != nil {
		t.Fatal(err)
	}
	fakeProvider, err := client.Dial(t.Context(), client.Config{Seeds: c.Seeds(), App: app, Key: key,
		Services: serving("run", func(context.Context, *client.Request) ([]byte, error) { return nil, nil })})
	if err != nil {
		t.Fatal(err)
	}
	defer fakeProvider.Close()
	j.stderr.waitFor(t, "not its own")
	j.stop()
	j.exits(exitFailed, "the check failed")
	if r := decode[verifyOutput](t, j.stdout.String()); r.OK || r.Wrong == 0 || r.Findings[0].Kind != verify.Wrong {
		t.Errorf("got %+v", r.Counts)
	}
}

func TestVerifyFailsWhenCallsAndStreamsAreLost(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	j := startVerify(adminShell(t, c), "-o", "json")
	if _, err := c.Admin().AddBans(t.Context(), admin.Ban{App: verifyApps(t, c)[0]}); err != nil {
		t.Fatal(err)
	}
	j.stderr.waitFor(t, "lost")
	j.stop()
	j.exits(exitFailed, "the check failed")
	if r := decode[verifyOutput](t, j.stdout.String()); r.OK || r.LostStreams == 0 || r.Lost == r.LostStreams || r.Violations() != r.Lost || verifyApps(t, c) != nil {
		t.Errorf("got %+v, and %q are left", r.Counts, verifyApps(t, c))
	}
}

func TestVerifyNamesTheAppsThatItCannotRemove(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	j := startVerify(adminShell(t, c))
	apps := verifyApps(t, c)
	c.Stop(0)
	j.stop()
	j.forceStop()
	<-j.done
	contains(t, j.stderr.String(), append(apps, "soe app remove")...)
	if j.code == exitDone {
		t.Error("it exited with 0")
	}
}

func TestVerifyRefusesSettingsThatCannotWork(t *testing.T) {
	newShell(t).start("verify", "--pause", "1s").exits(exitUsage, "--min-gap")
	newShell(t).start("verify", "--deadline", "2h").exits(exitUsage, "--deadline")
}
