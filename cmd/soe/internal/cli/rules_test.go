package cli

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/appfile"
	"github.com/soe-router/soe/soetest"
)

func TestASplitAndAMailboxsSettingsAreAppliedKeptAndExported(t *testing.T) {
	t.Parallel()
	operator := adminShell(t, soetest.NewNode(t))
	apply := func(text, want string, flags ...string) {
		t.Helper()
		if got := asJSON[[]appfile.Change](operator.withStdin(text), append([]string{"app", "apply", "-f", "-"}, flags...)...); got[0].Change != want {
			t.Fatalf("%s\nis %s, and should be %s", text, got[0].Change, want)
		}
	}
	const file = `
- name: billing
  split: version=2:0.5
  mailbox: {attempts: 3, hold_key: true, max_age: 30d, max_bytes: 1GiB}
  endpoint_mailbox: {attempts: 10, hold_key: false}
`
	apply(file, "created")
	apply(file, "unchanged")
	operator.ok("app", "update", "billing", "--may-call", "shop-*")
	operator.ok("app", "rotate-key", "billing", "--overlap", "0")
	apply("- {name: billing, mailbox: {backoff: 2s}}", "updated")
	exported := operator.ok("app", "export")
	contains(t, exported, "split: version=2:0.5", "hold_key: true", "max_age: 720h", "max_bytes: 1GiB", "backoff: 2s", "attempts: 10", "hold_key: false")
	apply(exported, "unchanged")
	apply(operator.ok("app", "export", "-o", "json"), "unchanged")
	if l := asJSON[admin.MailboxLimits](operator, "mailbox", "set", "ada@billing"); l.Attempts != 10 || l.HoldKey != nil || l.BackoffMS != 2000 {
		t.Errorf("an endpoint has %+v", l)
	}

	// One app's mistake keeps the settings of the others from changing.
	operator.withStdin("[{name: billing, mailbox: {attempts: 7}}, {name: other, id: 2}]").start("app", "apply", "-f", "-").exits(1, "cannot have id 2")
	apply(file, "unchanged", "--dry-run")

	contains(t, operator.ok("app", "update", "billing", "--split", "version=2:25%"), "version=2:25", "shop-*")
	contains(t, operator.ok("app", "show", "billing"), "25% to version=2")
	operator.start("app", "update", "billing", "--split", "version=2").exits(exitUsage, "LABEL=VALUE:PERCENT")
	operator.start("app", "update", "billing", "--split", "v=2:5", "--split", "v=3:5").exits(exitUsage, "one split")
	apply("- {name: billing, split: none}", "updated")
	apply("- {name: billing, split: none}", "unchanged")
	operator.start("app", "update", "billing", "--split", "").exits(exitUsage, `or "none"`)
	operator.start("app", "update", "billing", "--may-call", "shop- *").exits(exitUsage, "would allow every call")
	contains(t, operator.ok("audit"), "split version=2:0.5", "attempts 3, hold_key true", "split version=2:25 (was version=2:0.5)", "no split (was version=2:25)")
}

func TestAnOperatorSeesThatAKeyIsHeldAndWhy(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.Dial("till", serving("price", func(context.Context, *client.Request) ([]byte, error) { return nil, errors.New("locked") }))
	operator := adminShell(t, c)
	operator.start("mailbox", "set", "till", "--attempts", "0").exits(exitUsage, "from 1 to 100")
	operator.ok("mailbox", "set", "till", "--attempts", "1", "--hold-key")
	operator.as(c.AddApp("shop", "till")).withStdin("100\n90\n").ok("send", "till", "price", "--durable", "--lines", "--order-key", "tea")
	eventually(t, "the key is held", func() bool { return asJSON[[]admin.Mailbox](operator, "mailbox", "list")[0].HeldKeys == 1 })
	operator.start("mailbox", "list").exits(exitDone, "till hold back 1 key")
	contains(t, operator.ok("mailbox", "peek", "till"), "held by parked message 1")
	contains(t, operator.ok("mailbox", "peek", "till", "--parked"), "locked (holds its key)")
	operator.start("mailbox", "set", "till", "--hold-key=false").exits(exitDone, "until they are retried or purged")
}

func TestAPatternCoversAppsThatAreAddedLaterUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	operator, office := adminShell(t, c), c.AddApp("office", "shop-*", "*/ping")
	services := serving("price", func(context.Context, *client.Request) ([]byte, error) { return []byte("90"), nil })
	services.HandleStream("feed", func(_ context.Context, s *client.Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	for _, app := range []string{"shop-eu", "shop-us", "workshop-eu"} {
		c.Dial(app, services)
	}
	contains(t, operator.as(office).ok("call", "shop-eu", "price"), "90")
	operator.as(office).start("call", "workshop-eu", "price").exits(exitRefused, "not_authorized")

	key := asJSON[map[string]string](operator.as(office), "endpoint", "key", "ada@office", "--for", "1h", "--may-call", "*-eu")["key"]
	ada := operator.as(client.Config{App: "ada@office", Key: key})
	ada.ok("call", "shop-eu", "price")
	ada.start("call", "shop-us", "price").exits(exitRefused, "not_authorized")
	ada.start("call", "workshop-eu", "price").exits(exitRefused, "not_authorized")

	conn, err := client.Dial(t.Context(), office)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	stream, err := conn.OpenStream(t.Context(), "shop-us", "feed")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	if _, err := stream.Write([]byte("a")); err != nil {
		t.Fatal(err)
	}
	if _, err := stream.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	operator.ok("app", "update", "office", "--remove-may-call", "shop-*")
	if _, err := io.ReadAll(stream); !errors.Is(err, client.ErrNotAuthorized) {
		t.Errorf("the stream ended with %v", err)
	}
}
