package delivery_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

func TestTheLeadersLimitBoundsAllMailboxesTogether(t *testing.T) {
	t.Parallel()
	// Each node's limit has room for one more message than the last one's.
	const messageBytes = 10_000
	limit := 2*messageBytes + 1000
	c := soetest.NewCluster(t, 3, func(cfg *server.Config) {
		cfg.Limits.MailboxBytes = limit
		limit += messageBytes
	})
	c.AddApp("mail")
	c.AddApp("audit")
	shop, ctx := c.Dial("shop", nil), t.Context()
	lead := func(node string) {
		t.Helper()
		if _, err := c.Admin().Transfer(ctx, node); err != nil {
			t.Fatal(err)
		}
	}
	post := func(app string, size int, want error) {
		t.Helper()
		err := shop.Post(ctx, app, "send", make([]byte, size))
		if !errors.Is(err, want) || err != nil && !strings.Contains(err.Error(), "--max-mailbox-bytes") {
			t.Fatalf("a post to %s gave %v, want %v", app, err, want)
		}
	}
	lead("n0")
	post("mail", 3*messageBytes, client.ErrTooLarge)
	post("mail", messageBytes, nil)
	post("audit", messageBytes, nil)
	post("audit", messageBytes, client.ErrMailboxFull)

	c.Stop(1)
	c.Start(1)
	lead("n1")
	post("audit", messageBytes, nil)
	post("audit", messageBytes, client.ErrMailboxFull)
	if err := c.Admin().RemoveApp(ctx, "mail"); err != nil {
		t.Fatal(err)
	}
	post("audit", messageBytes, nil)
	post("audit", messageBytes, client.ErrMailboxFull)
}
