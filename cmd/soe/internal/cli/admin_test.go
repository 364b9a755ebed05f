package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/appfile"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
)

type newKey struct {
	Name, Key string
	ID        int
}

func TestAnAppsWholeLife(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("echo", provide.Echo))
	added := asJSON[newKey](s, "app", "add", "web", "--may-call", "mail,stock/*")
	if added.Name != "web" || added.ID < 2 {
		t.Errorf("added %+v", added)
	}
	call := func(key string) *job {
		return s.as(client.Config{App: "web", Key: key}).start("call", "billing", "echo")
	}
	s.start("app", "add", "web").exits(exitFailed, "already exists", "rotate-key")
	s.start("app", "add", "a b").exits(exitUsage, "use ASCII letters")
	call(added.Key).exits(exitRefused, "not_authorized")

	updated := asJSON[admin.App](s, "app", "update", "web", "--add-may-call", "billing", "--remove-may-call", "mail")
	if !slices.Equal(updated.MayCall, []string{"stock/*", "billing"}) {
		t.Errorf("may call %q", updated.MayCall)
	}
	s.start("app", "update", "web", "--remove-may-call", "mail").exits(exitNotFound, `no entry "mail"`)
	call(added.Key).exits(exitDone)
	contains(t, s.ok("app", "show", "billing"), "SERVICE", "echo", "INSTANCE", "CALLER", "web")
	contains(t, s.ok("app", "list"), "stock/*,billing")

	second := asJSON[newKey](s, "app", "rotate-key", "web")
	call(added.Key).exits(exitDone)
	call(second.Key).exits(exitDone)
	third := asJSON[newKey](s, "app", "rotate-key", "web", "--overlap", "0")
	call(second.Key).exits(exitRefused, "bad_credentials")
	call(third.Key).exits(exitDone)

	s.ok("app", "update", "web", "--may-call", "")
	call(third.Key).exits(exitRefused, "not_authorized")
	s.ok("app", "remove", "web")
	for _, verb := range []string{"show", "remove", "rotate-key"} {
		s.start("app", verb, "web").exits(exitNotFound, "soe app list")
	}
	contains(t, s.ok("audit"), "app.add", "app.update", "app.remove")
	s.with("SOE_ADMIN_KEY", "wrong").start("app", "list").exits(exitRefused, "Check --admin-key")
}

func TestApplyIsAllOrNothingAndExportGivesItBack(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("echo", provide.Echo))
	before := s.ok("app", "export")
	apps := "apps:\n- {name: web, may_call: billing}\n- {name: shop, may_call: []}\n- {name: billing}\n"
	s.withStdin(apps+"- {name: console}\n").start("app", "apply", "-f", "-").exits(exitUsage, "built in")
	contains(t, s.ok("app", "apply", "-f", tempFile(t, apps), "--dry-run"), "created", "updated", "unchanged")
	if after := s.ok("app", "export"); after != before {
		t.Fatalf("the apps changed:\n%s", after)
	}

	changes := asJSON[[]appfile.Change](s, "app", "apply", "-f", tempFile(t, apps))
	if len(changes) != 3 || changes[1].Change != "updated" || changes[1].Key != "" {
		t.Fatalf("%+v", changes)
	}
	s.as(client.Config{App: "web", Key: changes[0].Key}).ok("call", "billing", "echo")
	s.start("call", "billing", "echo").exits(exitRefused)

	s.ok("app", "rotate-key", "web")
	exported := s.ok("app", "export")
	for _, text := range []string{exported, s.ok("app", "export", "-o", "json")} {
		s.ok("app", "remove", "web")
		s.withStdin(text).ok("app", "apply", "-f", "-")
		if again := s.ok("app", "export"); again != exported {
			t.Errorf("applying\n%s\ngave\n%s", text, again)
		}
	}
	if out := s.withStdin(exported).ok("app", "apply", "-f", "-"); strings.Count(out, "unchanged") != 3 {
		t.Errorf("applying it again:\n%s", out)
	}
}

func TestABanShutsOutOnlyWhatItNames(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("echo", provide.Echo))
	if got := s.ok("ban", "list", "-o", "json"); got != "[]\n" {
		t.Errorf("no bans: %q", got)
	}
	// SOE_APP says who logs in, not who is banned.
	s.start("ban", "add", "--reason", "oops").exits(exitUsage)
	s.ok("ban", "add", "--cidr", "192.0.2.9/24")
	s.start("ban", "add", "--cidr", "nonsense").exits(exitUsage, "neither an IP address")
	s.ok("call", "billing", "echo")

	s.ok("ban", "add", "--app", "shop", "--for", "1d", "--reason", "a\tb\n\x1b[31m")
	s.start("call", "billing", "echo").exits(exitRefused, "banned", `\x1b[31m`)
	if list := s.ok("ban", "list"); strings.Count(list, "\n") != 3 || !strings.Contains(list, `a\tb\n\x1b[31m`) {
		t.Errorf("the list is:\n%s", list)
	}
	bans := asJSON[[]admin.Ban](s, "ban", "list")
	if len(bans) != 2 || bans[0].CIDR != "192.0.2.0/24" || time.Until(bans[1].Expires).Round(time.Hour) != 24*time.Hour {
		t.Errorf("%+v", bans)
	}
	s.ok("ban", "remove", "--app", "shop")
	s.start("ban", "remove", "--app", "shop").exits(exitNotFound)
	s.ok("call", "billing", "echo")
	s.start("ban", "add", "--app", "shpo").exits(exitDone, `there is no app "shpo"`)
}

func TestEventsFollowASessionFromLoginToKick(t *testing.T) {
	s, _, billing := callShell(t)
	text, lines := s.start("events"), s.start("events", "-o", "json", "--stats")
	text.stderr.waitFor(t, "Following")
	lines.stderr.waitFor(t, "Following")

	billing.Name, billing.Services = "line\nbreak", serving("echo", provide.Echo)
	conn, err := client.Dial(t.Context(), billing)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	id := conn.Status().Session
	contains(t, s.ok("session", "list"), fmt.Sprint(id), `line\nbreak`, "console")
	if got := asJSON[[]admin.Session](s, "session", "list", "--app", "billing"); len(got) != 1 || got[0].ID != id {
		t.Errorf("the sessions of billing: %+v", got)
	}
	s.ok("session", "kick", fmt.Sprint(id))
	s.start("session", "kick", fmt.Sprint(id)).exits(exitNotFound)
	eventually(t, "it is listed as closed", func() bool { return strings.Contains(s.ok("session", "list", "--closed"), "kicked") })

	text.stdout.waitFor(t, fmt.Sprintf("kicked     app=billing instance=1 session=%d", id))
	lines.stdout.waitFor(t, `"event":"statistic"`)
	lines.stdout.waitFor(t, `"event":"kicked"`)
	lines.stop()
	var events []string
	for line := range strings.Lines(lines.exits(exitDone).stdout.String()) {
		if e := decode[admin.SessionEvent](t, line); e.Session == id {
			events = append(events, e.Event)
		}
	}
	if !slices.Equal(events, []string{"login", "kicked"}) || strings.Contains(text.stdout.String(), "statistic") {
		t.Errorf("events %q, and without --stats:\n%s", events, &text.stdout)
	}
}

func TestAnAppAndTheEventsShowOpenStreams(t *testing.T) {
	s, c, billing := callShell(t)
	mux := client.NewMux()
	mux.HandleStream("upload", func(_ context.Context, s *client.Stream) error {
		_, err := io.Copy(io.Discard, s)
		return err
	})
	c.Dial(billing.App, mux)
	stream, err := c.Dial("backup", nil).OpenStream(t.Context(), billing.App, "upload")
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	if _, err := stream.Write([]byte("12345")); err != nil {
		t.Fatal(err)
	}
	s.start("events", "--stats").stdout.waitFor(t, "streams=1 stream_bytes=5")
	contains(t, s.ok("app", "show", billing.App), "1 open, 5 bytes in, 0 out", "STREAMS")
	if got := asJSON[admin.AppStatus](s, "app", "show", billing.App).Instances; len(got) != 1 || got[0].Streams != 1 {
		t.Errorf("the instances are %+v", got)
	}
}

func TestEventsDeclineHeartbeatsUnlessTheyAreShown(t *testing.T) {
	s, c, _ := callShell(t)
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer proxy.Close()
	var sent syncBuffer
	forward := func(conn net.Conn) {
		defer conn.Close()
		node, err := net.Dial("tcp", c.Seeds()[0])
		if err != nil {
			return
		}
		defer node.Close()
		go func() { _, _ = io.Copy(conn, node) }()
		_, _ = io.Copy(node, io.TeeReader(conn, &sent))
	}
	go func() {
		for conn, err := proxy.Accept(); err == nil; conn, err = proxy.Accept() {
			go forward(conn)
		}
	}()

	s.with("SOE_SEEDS", proxy.Addr().String()).start("events")
	sent.waitFor(t, `"no_heartbeat_events":true`)
	s.start("events", "--heartbeats").stdout.waitFor(t, "heartbeat  sessions=")
}
