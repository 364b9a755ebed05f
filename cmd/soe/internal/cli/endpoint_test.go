//go:build unix

package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/soetest"
)

func TestAnEndpointsKeyIsMadeWithoutACluster(t *testing.T) {
	s := newShell(t).with("SOE_KEY", "the app's key")
	claims := func(args ...string) endpointkey.Claims {
		t.Helper()
		j := s.start(append([]string{"endpoint", "key", "ada@example.com@chat", "--for", "90d"}, args...)...).exits(exitDone)
		certificate, _, err := endpointkey.Parse(strings.TrimSuffix(j.stdout.String(), "\n"))
		if err != nil || j.stderr.String() != "" {
			t.Fatalf("it printed %q and %q: %v", &j.stdout, &j.stderr, err)
		}
		return certificate.Claims
	}
	if c := claims("--app", "chat"); c.Address != "ada@example.com@chat" || c.MayCall != nil || c.Several || c.List {
		t.Errorf("got %+v", c)
	}
	if c := claims("--may-call", "", "--several", "--list"); c.MayCall == nil || len(c.MayCall) > 0 || !c.Several || !c.List {
		t.Errorf("got %+v", c)
	}
	s.start("endpoint", "key", "a@chat").exits(exitUsage, "--for 90d")
	s.start("endpoint", "key", "chat", "--for", "1h").exits(exitUsage, "NAME@APP")
	s.start("endpoint", "key", "a/b@chat", "--for", "1h").exits(exitUsage, "'/'")
	s.with("SOE_APP", "demo").start("endpoint", "key", "a@chat", "--for", "1h").exits(exitUsage, `only the key of "chat"`)
	own := s.with("SOE_KEY", s.ok("endpoint", "key", "a@chat", "--for", "1h"))
	own.start("endpoint", "key", "b@chat", "--for", "1h").exits(exitUsage, "cannot make keys")
	own.start("call", "office", "x", "--app", "b@chat").exits(exitRefused, "that of the endpoint a@chat")
	own.start("call", "a b@chat", "x").exits(exitUsage, "' '")
	own.start("send", "*@chat", "x", "--durable").exits(exitUsage, "--durable")
	own.start("send", "b@chat", "x", "--fallback", "push/notify").exits(exitUsage, "--durable")
	own.start("send", "b@chat", "x", "--durable", "--fallback-after", "1s").exits(exitUsage, "needs --fallback")
	own.start("provide", "x", "--echo", "--several").exits(exitUsage, "soe endpoint key --several")
}

// A fleet is a node with the app till, whose endpoints the app office may call.
type fleet struct {
	operator, office shell
	tillKey          string // the path of its file
}

func newFleet(t *testing.T) fleet {
	t.Parallel()
	c := soetest.NewNode(t)
	operator := adminShell(t, c)
	return fleet{operator, operator.as(c.AddApp("office", "till")).with("SOE_ADMIN_KEY", ""), tempFile(t, operator.ok("app", "add", "till", "--may-call", "till"))}
}

func (f fleet) key(address string, args ...string) string {
	return f.operator.ok(append([]string{"endpoint", "key", address, "--app", "till", "--key-file", f.tillKey}, args...)...)
}

func TestAFleetIsRunFromTheCommandLine(t *testing.T) {
	f := newFleet(t)
	operator, office := f.operator, f.office
	shopKey := tempFile(t, f.key("shop-0421@till", "--for", "90d"))
	setPrice := []string{"price", "--app", "shop-0421@till", "--key-file", shopKey, "--",
		"sh", "-c", `echo "$(cat) from $SOE_CALL_ENDPOINT@$SOE_CALL_APP" | tee /dev/stderr`}

	watch := office.start("endpoint", "list", "till", "--watch", "-o", "json")
	watch.stderr.waitFor(t, "Watching")
	office.start("call", "shop-0421@till", "price", "90").exits(exitNotFound, "offline", "--wait", "--durable")
	office.ok("send", "shop-0421@till", "price", "80", "--durable")
	contains(t, operator.ok("mailbox", "list", "*@till"), "shop-0421@till")
	contains(t, operator.ok("mailbox", "peek", "till"), "shop-0421", "80")

	first := operator.providing(setPrice...)
	first.stderr.waitFor(t, "80 from @office")
	contains(t, office.ok("call", "shop-0421@till", "price", "90"), "90 from @office")
	// A command that calls under the device's name does not replace it, and needs no --app.
	contains(t, operator.ok("call", "shop-0421@till", "price", "91", "--key-file", shopKey), "91 from shop-0421@till")

	operator.providing("db", "--tcp", greeter(t, "hello"), "--app", "shop-0007@till", "--key-file", f.tillKey)
	contains(t, office.ok("forward", "shop-0007@till", "db", "--stdio"), "hello")
	contains(t, office.ok("call", "*@till", "price", "92"), "ENDPOINT", "shop-0421  ok", "92 from @office")
	office.start("send", "*@till", "price", "93").exits(exitDone, "Sent 1 message")
	office.start("call", "*@till", "prise", "94").exits(exitNotFound, `"prise"`)
	office.start("send", "*@till", "prise", "94").exits(exitNotFound, `"prise"`)
	office.start("call", "*@till", "price", "--wait").exits(exitUsage, "--wait")
	office.start("call", "@till", "price").exits(exitUsage, "no endpoint name")
	contains(t, office.ok("call", "shop-0421@till", "price", "95", "--key-file", shopKey), "95 from shop-0421@till")
	if rows := asJSON[[]presenceRow](operator, "endpoint", "list", "till", "--prefix", "shop-04"); len(rows) != 1 || !rows[0].Online {
		t.Errorf("got %+v", rows)
	}
	details := asJSON[[]admin.Endpoint](operator, "endpoint", "list", "till", "--details")
	if len(details) != 2 || details[1].Node != "n0" || details[1].KeyExpires.IsZero() {
		t.Errorf("got %+v", details)
	}
	contains(t, operator.ok("mailbox", "list", "till"), "till  endpoints")
	contains(t, operator.ok("session", "list", "--app", "shop-0421@till"), "shop-0421@till")
	operator.start("endpoint", "list", "till", "--key-file", shopKey).exits(exitRefused, "--list")

	second := operator.providing(setPrice...)
	first.exits(exitReplaced, "Providing shop-0421@till/price; the leader", "replaced", "--several")
	operator.ok("endpoint", "kick", "shop-0421@till")
	eventually(t, "it has logged in again", func() bool { return strings.Count(second.stderr.String(), "Providing") == 2 })
	if out := operator.start("ban", "add", "--app", "shop-0421@till").exits(exitDone).stderr.String(); out != "" {
		t.Errorf("the ban said %q", out)
	}
	second.stderr.waitFor(t, "banned")
	contains(t, office.ok("endpoint", "show", "shop-0421@till"), "offline")
	contains(t, office.ok("endpoint", "list", "till", "--online"), "shop-0007  online")
	operator.start("endpoint", "kick", "shop-0421@till").exits(exitNotFound, "soe endpoint list till")

	want := []string{"shop-0421 online", "shop-0007 online", "shop-0421 offline", "shop-0421 online", "shop-0421 offline"}
	eventually(t, "the watch has every change", func() bool { return strings.Count(watch.stdout.String(), "\n") >= len(want) })
	watch.stop()
	var got []string
	for line := range strings.Lines(watch.exits(exitDone).stdout.String()) {
		p := decode[presenceRow](t, line)
		got = append(got, p.Name+" "+p.state())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the watch printed %q", got)
	}
}

func TestAProviderTakesItsNextKeyFromTheFile(t *testing.T) {
	f := newFleet(t)
	path := tempFile(t, f.key("a@till", "--for", "3s"))
	renewed := f.operator.providing("ping", "--echo", "--key-file", path)
	if err := os.WriteFile(path, []byte(f.key("a@till", "--for", "1h")), 0o600); err != nil {
		t.Fatal(err)
	}
	// This key expires no sooner than the first, and has no file to be renewed from.
	f.operator.start("provide", "ping", "--echo", "--key", f.key("b@till", "--for", "3s")).exits(exitRefused, "key_expired", "soe endpoint key")
	contains(t, f.office.ok("call", "a@till", "ping", "still here"), "still here")
	if out := renewed.stderr.String(); strings.Count(out, "Providing") != 1 {
		t.Errorf("it lost its session:\n%s", out)
	}
}

func TestAMessageThatIsNotTakenGoesToItsFallback(t *testing.T) {
	f := newFleet(t)
	push := f.operator.providing("notify", "--app", "till", "--key-file", f.tillKey, "--", "sh", "-c", `echo "$(cat) for $SOE_CALL_FALLBACK_FOR" >&2`)
	send := []string{"send", "away@till", "price", "--durable", "--fallback", "till/notify", "--fallback-after", "100ms"}
	f.office.ok(append(send, "one")...)
	f.office.withStdin("two\n").ok(append(send, "--lines")...)
	push.stderr.waitFor(t, "one for away@till")
	push.stderr.waitFor(t, "two for away@till")

	if limits := asJSON[admin.MailboxLimits](f.operator, "mailbox", "set", "away@till", "--max-messages", "1"); limits.MaxMessages != 1 {
		t.Errorf("got %+v", limits)
	}
	f.office.ok("send", "away@till", "price", "--durable")
	f.office.start("send", "away@till", "price", "--durable").exits(exitFailed, "mailbox_full")
	f.operator.ok("mailbox", "set", "away@till", "--reset")
	f.office.ok("send", "away@till", "price", "--durable")
}

func TestAProviderThatIsReplacedLeavesNoCommandRunning(t *testing.T) {
	f := newFleet(t)
	as := []string{"--app", "a@till", "--key-file", f.tillKey}
	first := f.operator.providing(slices.Concat([]string{"work"}, as, []string{"--", "sh", "-c", "echo pid $$. >&2; exec sleep 60"})...)
	f.office.ok("send", "a@till", "work", "", "--durable")
	first.stderr.waitFor(t, "pid ")
	var pid int
	_, after, _ := strings.Cut(first.stderr.String(), "pid ")
	if _, err := fmt.Sscanf(after, "%d.", &pid); err != nil {
		t.Fatal(err)
	}
	f.operator.start(append([]string{"provide", "work", "--echo"}, as...)...)
	first.exits(exitReplaced)
	if syscall.Kill(pid, 0) == nil {
		t.Error("its command still exists")
	}
}
