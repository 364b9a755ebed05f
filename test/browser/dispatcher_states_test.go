//go:build browser

package browser

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestDispatchersThatEndOrAreInTroubleSaySo(t *testing.T) {
	f, dir := newMailFixture(t), t.TempDir()
	provide(f.Cluster, f.AddApp("billing"), echo)
	provide(f.Cluster, f.AddApp("failing"), func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("no") })
	f.limit("failing", admin.MailboxLimits{Attempts: 1})
	f.AddApp("doomed")
	// Each name runs as an app of its own, and so gets an alert of its own.
	keys := map[string]string{}
	start := func(name, to string, args ...string) *rig.Process {
		path := filepath.Join(dir, name+".jsonl")
		if keys[name] == "" {
			keys[name] = f.AddApp(name, "*").Key
			rig.Must(t, os.WriteFile(path, []byte("1\n2\n3\n"), 0o600))
		}
		return f.Command(append([]string{
			"dispatch", "--name", name, "--app", name, "--key", keys[name], "--state-dir", t.TempDir(), "--jsonl", path, "--to", to + "/echo",
		}, args...)...)
	}
	// expect waits until so many cards of the named dispatcher have the text.
	expect := func(cards, name, text string) {
		t.Helper()
		f.tab.WaitUntil(`[...document.querySelectorAll(".card")].filter(card => card.querySelector("h2")?.textContent === "` + name +
			`" && card.innerText.includes(` + string(quote(text)) + `)).length === ` + cards)
	}
	start("finished", "billing").MustExit(0)
	interrupted, twin := start("interrupted", "billing", "--follow"), start("twin", "billing", "--follow")
	start("twin", "billing", "--follow")
	start("orphan", "doomed", "--follow")
	start("unfiled", "billing", "--follow")
	f.open("/dispatchers")
	for name, cards := range map[string]string{"finished": "1", "interrupted": "1", "twin": "2", "orphan": "1", "unfiled": "1"} {
		expect(cards, name, "3 posted")
	}
	f.open("/", "Healthy")
	// A twin that has never reported beside the other would be taken for its predecessor.
	bothListed := time.Now()
	rig.Eventually(t, func() error {
		list, err := f.Admin().Dispatchers(f.ctx())
		if slices.ContainsFunc(list.Dispatchers, func(d admin.Dispatcher) bool { return d.Reported.Before(bothListed) }) {
			return errors.New("a dispatcher has yet to report again")
		}
		return err
	})

	twin.Kill()
	interrupted.Signal(syscall.SIGINT)
	start("parking", "failing", "--follow")
	rig.Must(t, os.Remove(filepath.Join(dir, "unfiled.jsonl")))
	rig.Must(t, f.Admin().RemoveApp(f.ctx(), "doomed"))
	f.tab.WaitForText("Degraded", `"orphan": its target "doomed" does not exist`, `"parking": its target "failing" has 3 parked messages`, `"unfiled": it cannot read its source`)
	f.tab.Screenshot("dispatcher-alerts.png")
	f.tab.Click("Details")
	expect("1", "finished", "Stopped")
	expect("1", "interrupted", "Stopped")
	expect("1", "interrupted", "3 posted")
	expect("1", "twin", "Stale: last heard")
	expect("1", "twin", "Running")
	expect("1", "orphan", "No such app")
	expect("1", "parking", `Warning: its target "failing" has 3 parked messages`)
	expect("1", "unfiled", "has been deleted or moved")
	f.tab.Do(chromedp.EmulateViewport(1280, 2400))
	f.tab.Screenshot("dispatcher-states.png")

	f.AddApp("doomed")
	rig.Must(t, os.WriteFile(filepath.Join(dir, "unfiled.jsonl"), nil, 0o600))
	_, err := f.Admin().Purge(f.ctx(), admin.Selection{App: "failing", Parked: true}, nil)
	rig.Must(t, err)
	f.open("/", "Healthy")
}
