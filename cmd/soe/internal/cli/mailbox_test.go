package cli

import (
	"context"
	"errors"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func TestDurableMessagesCanBeListedRetriedAndPurged(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("mail")
	operator := adminShell(t, c)
	shop := operator.as(c.AddApp("shop", "mail"))
	contains(t, operator.ok("mailbox", "set", "mail", "--max-messages", "4", "--backoff", "1ms"), "4", "168h")

	shop.ok("send", "mail", "send", "first\x1b", "--durable")
	shop.withStdin("a\r\n\r\nb\r\nc\r\nd\r\ne").start("send", "mail", "send", "--durable", "--lines", "--order-key", "k", "--timeout", "3s").
		exits(1, "Sent 3 messages; 2 messages failed", "stopped at line 5", "mailbox_full", "soe mailbox set", "soe server --max-mailbox-bytes")
	shop.start("send", "mail", "send", "x", "--durable", "--instance", "1").exits(2, "--instance")
	contains(t, operator.ok("mailbox", "list"), "mail", "100%", "send")
	contains(t, operator.ok("mailbox", "peek", "mail", "--limit", "2"), `first\x1b`, "shop")

	operator.start("mailbox", "purge", "mail").exits(2, "--parked or --waiting")
	operator.start("mailbox", "purge", "mail", "--waiting").exits(2, "--yes")
	operator.start("mailbox", "peek", "mail", "send").exits(2, "--service")
	operator.start("mailbox", "peek", "mail", "--service", "sned").exits(4, "no service")
	operator.start("mailbox", "retry", "mail", "1").exits(4, "no such message")
	operator.start("mailbox", "set", "mail", "--max-age", "0").exits(2, "above 0")
	operator.ok("mailbox", "purge", "mail", "--waiting", "1")

	provider := c.Dial("mail", serving("send", func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("no stamps") }))
	eventually(t, "all are parked", func() bool { return asJSON[[]admin.Mailbox](operator, "mailbox", "list")[0].Parked == 3 })
	contains(t, operator.ok("mailbox", "peek", "mail", "--parked"), "no stamps")
	if err := provider.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if got := asJSON[map[string]int](operator, "mailbox", "retry", "mail", "3"); got["retried"] != 1 {
		t.Errorf("retry gave %v", got)
	}
	if got := asJSON[map[string]int](operator, "mailbox", "purge", "mail", "--parked"); got["purged"] != 2 {
		t.Errorf("purge gave %v", got)
	}
	if left := asJSON[[]admin.Message](operator, "mailbox", "peek", "mail"); len(left) != 1 || string(left[0].Payload) != "b" {
		t.Errorf("what is left is %+v", left)
	}
	contains(t, operator.ok("audit"), "mailbox.set", "mailbox.retry", "mailbox.purge")
}

func TestRemovingAnAppSaysHowManyMessagesItDeleted(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("mail")
	operator := adminShell(t, c)
	operator.as(c.AddApp("shop", "mail")).withStdin("a\nb\n").ok("send", "mail", "send", "--durable", "--lines")
	operator.start("app", "remove", "mail", "-o", "json").exits(exitDone, "Deleted the mailbox of mail, with 2 waiting and 0 parked messages")
	if said := operator.start("app", "remove", "shop").exits(exitDone).stderr.String(); said != "Removed app shop.\n" {
		t.Errorf("for an app with no messages, it said %q", said)
	}
}

func TestThePurgeQuestionCountsOnlyWhatIsSelected(t *testing.T) {
	box := admin.Mailbox{Waiting: 3, Parked: 1}
	contains(t, purgeQuestion(admin.Selection{App: "mail", Parked: true}, box), "Delete 1 parked message of mail")
	contains(t, purgeQuestion(admin.Selection{App: "mail"}, box), "is cancelled", "Delete 3 waiting messages of mail")
	contains(t, purgeQuestion(admin.Selection{App: "mail", Service: "send"}, box), "Delete these messages of mail")
}
