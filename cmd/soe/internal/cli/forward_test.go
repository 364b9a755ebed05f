package cli

import (
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
)

// listenLocal returns a listener on a free loopback port.
func listenLocal(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

// greeter starts a TCP service that sends its greeting, and then echoes. It returns the address.
func greeter(t *testing.T, greeting string) string {
	l := listenLocal(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(greeting), conn))
			}()
		}
	}()
	return l.Addr().String()
}

// providing starts "soe provide", and waits until it has logged in.
func (s shell) providing(args ...string) *job {
	s.t.Helper()
	j := s.start(append([]string{"provide"}, args...)...)
	j.stderr.waitFor(s.t, "Providing")
	return j
}

// portOf returns the address at which a "soe forward" serves the target.
func (j *job) portOf(target string) string {
	j.t.Helper()
	j.stderr.waitFor(j.t, " to "+target+".")
	return regexp.MustCompile(`Forwarding (\S+) to ` + target + `\.`).FindStringSubmatch(j.stderr.String())[1]
}

// greeted connects to address, and reads the greeting.
func greeted(t *testing.T, address, greeting string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	got := make([]byte, len(greeting))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != greeting {
		t.Fatalf("got %q and %v, want %q", got, err, greeting)
	}
	return conn.(*net.TCPConn)
}

// finishEcho sends some last words and a half-close, and requires their echo and a clean end.
func finishEcho(t *testing.T, conn *net.TCPConn) {
	t.Helper()
	_, _ = io.WriteString(conn, "bye")
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(conn); err != nil || string(got) != "bye" {
		t.Fatalf("got %q and %v, want the echo and a clean end", got, err)
	}
}

func TestForwardWithOnlyAPortListensOnLoopback(t *testing.T) {
	s, _, billing := callShell(t)
	s.as(billing).providing("db", "--tcp", greeter(t, "hi"))
	address := s.start("forward", "billing", "db", "--listen", "0").portOf("billing/db")
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("it listens at %s", address)
	}
	finishEcho(t, greeted(t, address, "hi"))
}

func TestForwardCarriesStandardInputAndOutput(t *testing.T) {
	s, _, billing := callShell(t)
	s.as(billing).providing("db", "--tcp", greeter(t, "hi"))
	input := strings.Repeat("\x00\r\n\xff", 1<<18)
	j := s.withStdin(input).start("forward", "billing", "db", "--stdio").exits(exitDone)
	if j.stdout.String() != "hi"+input || j.stderr.String() != "" {
		t.Errorf("it printed %d bytes, and said %q", len(j.stdout.String()), &j.stderr)
	}
}

func TestOneFileListsManyServicesForBothEnds(t *testing.T) {
	s, _, billing := callShell(t)
	s = s.with("SOE_CONFIG", tempFile(t, fmt.Sprintf(`
listen: the server's
provide:
  - {service: db, tcp: %q}
  - {service: cache, tcp: %q}
  - {service: ping, echo: true}
forward:
  - {app: billing, service: db, listen: 0}
  - {app: billing, service: cache, listen: 0, wait: yes}
`, greeter(t, "db"), greeter(t, "cache"))))
	contains(t, s.as(billing).providing().stderr.String(), "billing/db, billing/cache, billing/ping")
	forwarder := s.start("forward")
	for _, name := range []string{"db", "cache"} {
		finishEcho(t, greeted(t, forwarder.portOf("billing/"+name), name))
	}
	contains(t, s.ok("call", "billing", "ping", "pong"), "pong")
	forwarder.stop()
	forwarder.exits(exitDone)
}

func TestAStoppingProviderKeepsItsConnectionsAndTakesNoNewOnes(t *testing.T) {
	s, c, billing := callShell(t)
	old := s.as(billing).providing("db", "--tcp", greeter(t, "old"))
	address := s.start("forward", "billing", "db", "--listen", "0").portOf("billing/db")
	conn := greeted(t, address, "old")
	s.as(billing).providing("db", "--tcp", greeter(t, "new"))
	old.stop()
	eventually(t, "the router knows that it stops", func() bool {
		app, err := c.Admin().App(t.Context(), "billing")
		return err == nil && slices.ContainsFunc(app.Instances, func(i admin.InstanceStats) bool { return i.Window == 0 })
	})
	for range 3 {
		greeted(t, address, "new")
	}
	finishEcho(t, conn)
	old.exits(exitDone)
}

func TestAProviderThatIsStoppedWithoutALeaderKeepsItsConnections(t *testing.T) {
	s, c, billing := callShell(t)
	provider := s.as(billing).providing("db", "--tcp", greeter(t, "hi"))
	conn := greeted(t, s.start("forward", "billing", "db", "--listen", "0").portOf("billing/db"), "hi")
	c.Stop(0)
	provider.stderr.waitFor(t, "Reconnecting")
	provider.stop()
	provider.stderr.waitFor(t, "Stopping")
	c.Start(0)
	finishEcho(t, conn)
	provider.exits(exitDone)
}

func TestAStoppingForwarderFreesItsPortAndKeepsItsConnections(t *testing.T) {
	s, _, billing := callShell(t)
	s.as(billing).providing("db", "--tcp", greeter(t, "hi"))
	forwarder := s.start("forward", "billing", "db", "--listen", "0")
	address := forwarder.portOf("billing/db")
	conn := greeted(t, address, "hi")
	s.start("forward", "billing", "db", "--listen", address).exits(exitFailed, "forwarding billing/db", "Choose another address")
	forwarder.stop()
	eventually(t, "the port is free", func() bool {
		l, err := net.Listen("tcp", address)
		return err == nil && l.Close() == nil
	})
	finishEcho(t, conn)
	forwarder.exits(exitDone)
}

func TestConnectionsThatOutlastTheDrainTimeoutAreReset(t *testing.T) {
	t.Parallel()
	for _, stopped := range []string{"provide", "forward"} {
		t.Run(stopped, func(t *testing.T) {
			s, _, billing := callShell(t)
			s = s.with("SOE_DRAIN_TIMEOUT", "50ms")
			jobs := map[string]*job{
				"provide": s.as(billing).providing("db", "--tcp", greeter(t, "hi")),
				"forward": s.start("forward", "billing", "db", "--listen", "0"),
			}
			conn := greeted(t, jobs["forward"].portOf("billing/db"), "hi")
			jobs[stopped].stop()
			jobs[stopped].exits(exitDeadline, "--drain-timeout")
			if _, err := io.ReadAll(conn); err == nil || os.IsTimeout(err) {
				t.Errorf("the connection ended with %v", err)
			}
		})
	}
}

func TestForwardSaysWhyAConnectionFailed(t *testing.T) {
	s, c, billing := callShell(t)
	c.Dial(billing.App, serving("echo", provide.Echo))
	c.Dial("vault", nil)
	s.start("forward", "absent", "db", "--stdio").exits(exitNotFound, "--wait")
	s.start("forward", "billing", "db", "--stdio").exits(exitNotFound, "lists its services")
	s.start("forward", "billing", "echo", "--stdio").exits(exitFailed, "soe provide --tcp")
	s.start("forward", "vault", "db", "--stdio").exits(exitRefused, "--add-may-call vault/db")

	forwarder := s.start("forward", "vault", "db", "--listen", "0")
	if conn, err := net.Dial("tcp", forwarder.portOf("vault/db")); err == nil { // It may be reset already.
		defer conn.Close()
	}
	forwarder.stderr.waitFor(t, "vault/db: cannot open a stream: not_authorized")
}

func TestMistakesInATunnelsSettingsNameTheirCause(t *testing.T) {
	t.Parallel()
	s := newShell(t).with("SOE_APP", "a", "SOE_KEY", "k", "SOE_LISTEN", "127.0.0.1:0")
	for line, want := range map[string]string{
		"forward":                            `list some under "forward"`,
		"forward a --listen 0":               "name an app and its service",
		"forward --stdio":                    "name an app and its service",
		"forward a b":                        "either --listen or --stdio", // SOE_LISTEN is the server's
		"forward a b --stdio --listen 0":     "either --listen or --stdio",
		"forward a b --listen 70000":         `--listen cannot be "70000"`,
		"forward a/b c --stdio":              "app name",
		"provide":                            `list some under "provide"`,
		"provide db --tcp postgres://db":     "not a URL",
		"provide db --tcp 5432 --echo":       "give only one of",
		"provide db --tcp 5432 --idempotent": "is for calls",
	} {
		s.start(strings.Fields(line)...).exits(exitUsage, want)
	}
	for text, want := range map[string]string{
		"forward:\n- {app: a, service: b}":                 `line 2: this entry has no "listen"`,
		"forward:\n- {app: a, service: b, listn: 0}":       `the nearest known key is "listen"`,
		"forward:\n- {app: a, service: b, listen: [1, 2]}": "line 2: listen takes a single value",
		"forward: [db]": "key: value",
		"forward: []":   "list some",
		"forward: [" + strings.Repeat("{},", maxListedServices+1) + "]": "the limit is 256",
		"provide:\n- {service: a, echo: true}\n- {service: a, tcp: 22}": `line 3: the service "a" is listed twice`,
		"provide:\n- {service: a}":                                      "line 2: say how to answer",
		"provide:\n- {service: a, tcp: db}":                             `line 2: tcp cannot be "db"`,
		"provide:\n- {service: a, command: [no such command, x]}":       "no such command",
		"provide:\n- {service: a, echo: true}\nidempotent: true":        "--idempotent is for one service",
	} {
		command, _, _ := strings.Cut(text, ":")
		s.start(command, "--config", tempFile(t, text)).exits(exitUsage, want)
	}
}
