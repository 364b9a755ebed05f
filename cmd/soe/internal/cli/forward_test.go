package cli

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"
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
