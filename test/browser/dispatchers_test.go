//go:build browser

package browser

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestAnOperatorSeesDispatchersRunPauseAndDie(t *testing.T) {
	c, dir := rig.Start(t, 1), t.TempDir()
	orders := c.AddApp("orders", "*")
	provide(c, c.AddApp("billing"), echo)
	c.AddApp("archive")
	c.AddApp("mail")
	_, err := c.Admin().SetMailboxLimits(rig.Context(t), "mail", admin.MailboxLimits{MaxMessages: 200})
	rig.Must(t, err)
	write := func(name, text string) string {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	start := func(name string, args ...string) *rig.Process {
		return c.Command(append([]string{"dispatch", "--follow", "--name", name, "--app", "orders", "--key", orders.Key, "--state-dir", dir}, args...)...)
	}
	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Click("Dispatchers")
	tab.WaitForText("No dispatcher has reported")

	dying := start("worker-2", "--jsonl="+write("audit.jsonl", "1\n2\n3\n"), "--to=archive/store")
	tab.WaitForText("worker-2", "3 posted")
	dying.Kill()
	start("<i>mailer</i>", "--jsonl="+write("mail.jsonl", strings.Repeat("{}\n", 300)), "--to=mail/send")
	tab.WaitForText("<i>mailer</i>", "mailbox_full", "Stale: last heard")

	lines := "0\n" + strings.Repeat("1\n", 1000)
	start("worker-1", "--jsonl="+write("orders.jsonl", lines), "--script="+write("route.star",
		`def route(msg): return [post("billing/echo"), post("archive/store")] if msg.value else reject("<b>empty</b>")`))
	tab.WaitForText("2,000 posted, 1 invalid", "rejected: <b>empty</b>")
	write("route.star", "def route(")
	f, err := os.OpenFile(filepath.Join(dir, "orders.jsonl"), os.O_WRONLY|os.O_APPEND, 0)
	rig.Must(t, err)
	defer f.Close()
	rig.Eventually(t, func() error {
		_, err := f.WriteString("1\n")
		rig.Must(t, err)
		if !Eval[bool](tab, `document.body.innerText.includes("Backlog growing")`) {
			return errors.New("no backlog is growing")
		}
		return nil
	})
	tab.WaitForText("Normal", "Paused", "Unknown", "New script refused")
	tab.Screenshot("dispatchers.png")
	Eval[bool](tab, "scrollTo(0, document.body.scrollHeight), true")
	tab.Screenshot("dispatchers-stale.png")
}
