//go:build browser

package browser

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

func TestAnOperatorSplitsTrafficAndSeesThatTheCanaryFails(t *testing.T) {
	c := rig.Start(t, 1)
	shop, billing := c.Login(c.AddApp("shop", "bill*")), c.AddApp("billing")
	answer := func(err error) client.Handler {
		return func(context.Context, *client.Request) ([]byte, error) { return nil, err }
	}
	billing.Labels = map[string]string{"version": "1"}
	old := provide(c, billing, answer(nil))
	billing.Standby = true
	provide(c, billing, answer(nil))

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Open(page(c.Nodes[0], "/apps/billing"))
	tab.Click("Split")
	tab.Fill("label", "version")
	tab.Click("Save")
	tab.WaitForText("is not NAME=VALUE")
	tab.Fill("label", "version=2")
	tab.Fill("percent", "12.5")
	tab.WaitForText("Its instances have: version=1 (2 instances)", "No instance has the label version=2")
	tab.Click("Save")
	tab.WaitForText("Saved the split of billing. No instance has the label version=2")
	tab.WaitForText("Split: set to 12.5% for version=2, with no effect now", "1 standby")

	billing.Labels, billing.Standby = map[string]string{"version": "2"}, false
	provide(c, billing, answer(errors.New("no database")))
	rig.Eventually(t, func() error {
		for range 50 {
			_, _ = shop.Call(rig.Context(t), "billing", "echo", nil) // the page shows the failures
		}
		if app, err := c.Admin().App(rig.Context(t), "billing"); err != nil || len(app.Instances[2].SetAside) == 0 {
			return fmt.Errorf("the canary is not set aside: %w", err)
		}
		return nil
	})
	tab.WaitForText("No instance with the label version=2 takes calls now", "set aside version=2", "1 set aside", "(100%)", " failures")
	tab.WaitUntil(`document.querySelector("a[href*='/calls?'][href*='instance=3']")`)
	checkLayout(t, tab, "canary")

	provide(c, billing, answer(nil))
	tab.WaitForText("Split: 12.5% of calls go to version=2")
	tab.Click("Split")
	tab.WaitForText("12.5% of the calls will go to version=2")
	tab.Fill("label", "release=2")
	tab.WaitForText("No instance has the label release=2", "This ends the split of 12.5% for version=2")
	tab.Screenshot("split.png")
	tab.Click("Cancel")

	// The standby does not count as the other side.
	rig.Must(t, old.Shutdown(rig.Context(t)))
	tab.WaitForText("Only instances with the label version=2 take calls now", "with no effect now")

	tab.Click("Split")
	tab.Fill("label", "")
	tab.Click("Save")
	tab.WaitForText("billing has no split now")
	tab.WaitForNoText("of calls go to")
}

func TestAnOperatorHasAMailboxHoldKeysAndSeesWhyOneIsHeld(t *testing.T) {
	c := rig.Start(t, 1)
	shop := c.Login(c.AddApp("shop", "till"))
	var fixed atomic.Bool
	provide(c, c.AddApp("till"), func(context.Context, *client.Request) ([]byte, error) {
		if fixed.Load() {
			return nil, nil
		}
		return nil, errors.New("the price list is locked")
	})
	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Open(page(c.Nodes[0], "/mailboxes/till"))
	tab.Click("Settings")
	tab.Fill("attempts", "1")
	tab.Fill("backoff_ms", "0.25")
	Eval[bool](tab, `document.querySelector("select[name=hold_key]").focus(), true`)
	tab.Keys("W")
	tab.Screenshot("mailbox-settings.png")
	tab.Click("Save")
	tab.WaitForText("Saved the settings of till", "after 1 failure")
	if app, err := c.Admin().App(rig.Context(t), "till"); err != nil || app.Mailbox.BackoffMS != 250 || app.Mailbox.MaxAgeMS != 0 {
		t.Fatalf("the settings are %+v: %v", app.Mailbox, err)
	}

	for _, price := range []string{"100", "90"} {
		rig.Must(t, shop.Post(rig.Context(t), "till", "echo", []byte(price), client.OrderKey("tea")))
	}
	tab.WaitForText("Keys held 1", "Parked message 1 holds back all of these")
	tab.WaitForNoText("A provider is online")
	tab.Screenshot("mailbox-held.png")
	tab.Click("Parked")
	for _, dialog := range [][2]string{{"Delete message 1", "will be delivered without it"}, {"Delete all", "This releases 1 held key"}} {
		tab.Click(dialog[0])
		tab.WaitForText(dialog[1])
		tab.Click("Cancel")
	}
	tab.Click("Waiting")
	tab.Click("held by message 1")
	tab.WaitForText("holds its key", "the price list is locked")
	tab.Click("Mailboxes")
	tab.WaitForText("1 key held")
	fixed.Store(true)
	tab.Open(page(c.Nodes[0], "/mailboxes/till?parked=true"))
	tab.Click("Retry message 1")
	tab.Click("Retry")
	tab.WaitForText("Delivered 2")
	tab.WaitForNoText("Keys held")
}
