//go:build browser

package browser

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/test/rig"
)

func TestAnOperatorGoesFromAnErrorCountToTheCall(t *testing.T) {
	c := rig.Start(t, 1)
	shop := c.Login(c.AddApp("shop", "billing"))
	provide(c, c.AddApp("billing"), func(_ context.Context, req *client.Request) ([]byte, error) {
		if len(req.Payload) > 0 {
			return nil, client.Errorf("<b>no_funds</b>", "on card %s", req.Payload)
		}
		return nil, nil
	})
	_, err := shop.Call(rig.Context(t), "billing", "echo", nil)
	rig.Must(t, err)
	_, err = shop.Call(rig.Context(t), "billing", "echo", []byte("4111"))
	declined, _ := errors.AsType[*client.Error](err)

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.Open(page(c.Nodes[0], "/apps/billing"))
	tab.Click("1 handler error")
	tab.WaitForText("1 call", "Outcome any handler error", "billing/echo", "<b>no_funds</b>")
	tab.Click(declined.CallID)
	tab.WaitForText("Call "+declined.CallID, "from the provider", "In the queue")
	tab.Screenshot("call.png")
	tab.Click("All calls")
	tab.WaitForText("2 calls")

	go func() {
		for wait.Sleep(t.Context(), 50*time.Millisecond) {
			_, _ = shop.Call(t.Context(), "billing", "typo", nil) // the page shows the failures
		}
	}()
	tab.Click("Overview")
	tab.WaitForText("Degraded", "calls are failing")
	tab.Click("Details")
	tab.WaitForText("billing/typo", "no_service")
	tab.Click("Pause")
	tab.WaitForText("Resume")
	tab.Screenshot("calls.png")

	// Back from a call returns to the paused rows, although newer calls have ended.
	const rows = `document.querySelector("tbody")?.textContent`
	paused := Eval[string](tab, rows)
	_, _ = shop.Call(rig.Context(t), "billing", "echo", []byte("4112")) // a running list would show the failure
	id := Eval[string](tab, `document.querySelector("tbody a").textContent`)
	tab.Click(id)
	tab.WaitForText("Call " + id)
	Eval[bool](tab, "history.back(), true")
	tab.WaitForText("Resume")
	tab.WaitUntil(rows + " == " + string(quote(paused)))
	tab.Click("Resume")
	tab.WaitUntil(rows + " != " + string(quote(paused)))

	mail := c.AddApp("mail", "mail")
	rig.Must(t, provide(c, mail, echo).Post(rig.Context(t), "mail", "echo", nil))
	tab.Open(page(c.Nodes[0], "/apps/mail"))
	tab.WaitForText("No callers under this leader", "Deliveries from its mailbox count as calls")
}
