//go:build browser

package browser

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

func TestAnOperatorSeesABacklogAndRetriesAParkedMessage(t *testing.T) {
	c := rig.Start(t, 1)
	shop := c.Login(c.AddApp("shop", "*"))
	mail := c.AddApp("mail")
	c.AddApp("archive")
	_, err := c.Admin().SetMailboxLimits(rig.Context(t), "mail", admin.MailboxLimits{BackoffMS: 1})
	rig.Must(t, err)
	var fixed atomic.Bool
	provide(c, mail, func(context.Context, *client.Request) ([]byte, error) {
		if fixed.Load() {
			return nil, nil
		}
		return nil, errors.New("<b>no such user</b>")
	})
	for _, user := range []string{"ada", "bob"} {
		rig.Must(t, shop.Post(rig.Context(t), "mail", "echo", []byte(`{"welcome":"<i>`+user+`</i>"}`), client.OrderKey("signups")))
	}
	rig.Must(t, errors.Join(shop.PostBatch(rig.Context(t), slices.Repeat([]client.Message{{App: "archive", Service: "store", Payload: []byte("a page")}}, 20_000))...))

	tab := newSignedInTab(t, c.Nodes[0], c.AdminKey)
	tab.WaitForText("archive does not keep up: 20000 messages wait")
	tab.Click("Mailboxes")
	tab.WaitForText("2 mailboxes", "20,000", "backlog")
	tab.Screenshot("mailboxes.png")
	tab.Click("mail")
	tab.Click("Parked")
	tab.WaitForText("2 parked messages", "<b>no such user</b>", "<i>ada</i>")
	tab.Screenshot("mailbox.png")

	fixed.Store(true)
	tab.Click("Retry message 1")
	tab.Click("Retry")
	tab.WaitForText("Retried 1 message", "1 parked message")
	tab.Open(page(c.Nodes[0], "/mailboxes/archive"))
	tab.WaitForText("20,000 waiting messages")
	tab.Click("Delete all")
	tab.Click("Delete for good")
	tab.WaitForText("Deleted 20,000 messages", "No message is waiting")
}
