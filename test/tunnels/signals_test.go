//go:build linux

package tunnels

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/test/rig"
)

// provideListener provides site/raw, and also returns a function that accepts its next connection.
func (s *site) provideListener() (provider *rig.Process, accept func() net.Conn) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(serverHost)})
	rig.Must(s.t, err)
	s.t.Cleanup(func() { l.Close() })
	return s.provide("raw", l.Addr().String()), func() net.Conn {
		rig.Must(s.t, l.SetDeadline(time.Now().Add(rig.Timeout)))
		conn, err := l.Accept()
		rig.Must(s.t, err)
		s.t.Cleanup(func() { conn.Close() })
		return conn
	}
}

// pass requires that a byte gets from w to r.
func pass(t *testing.T, w io.Writer, r net.Conn) {
	t.Helper()
	_, err := w.Write([]byte{1})
	rig.Must(t, errors.Join(err, r.SetDeadline(time.Now().Add(rig.Timeout))))
	_, err = r.Read([]byte{0})
	rig.Must(t, err)
}

func mustBeReset(t *testing.T, end string, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the %s's connection ended with %v", end, err)
	}
}

func TestKillingEitherEndResetsBothPrograms(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"provide", "forward"} {
		t.Run(victim, func(t *testing.T) {
			s := newSite(t)
			provider, accept := s.provideListener()
			forwarder, port := s.forward("raw")
			user, err := net.Dial("tcp", "127.0.0.1:"+port)
			rig.Must(t, err)
			defer user.Close()
			service := accept()
			pass(t, user, service)
			pass(t, service, user)

			killed, survivor := provider, forwarder
			if victim == "forward" {
				killed, survivor = forwarder, provider
			}
			killed.Kill()
			mustBeReset(t, "user", user)
			mustBeReset(t, "service", service)
			survivor.WaitFor("was cut: outcome_unknown")
		})
	}
}

// A write to a leader that has died raises SIGPIPE, as a write to a closed output does.
func TestStdioOutlivesSIGPIPE(t *testing.T) {
	s := newSite(t)
	_, accept := s.provideListener()
	p, service := s.Spawn(s.asUser(exec.Command(rig.Binary(t), "forward", "site", "raw", "--stdio"))), accept()
	_, err := io.ReadAll(service) // Its input is empty.
	rig.Must(t, err)
	p.Signal(syscall.SIGPIPE)
	time.Sleep(2 * time.Second) // This is longer than it goes on after a hangup.
	_, err = io.WriteString(service, "late")
	rig.Must(t, errors.Join(err, service.Close()))
	if stdout, _ := p.MustExit(0); stdout != "late" {
		t.Errorf("it printed %q", stdout)
	}
}

func TestStdioLogsOutQuietlyWhenItsParentHasGone(t *testing.T) {
	s := newSite(t)
	provider, accept := s.provideListener()
	// Under nohup, children would inherit that SIGHUP is ignored. They do not inherit a handler.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	for _, how := range []string{"hangup", "closed output"} {
		input, keyboard, err := os.Pipe()
		rig.Must(t, err)
		screen, output, err := os.Pipe()
		rig.Must(t, err)
		cmd := s.asUser(exec.Command(rig.Binary(t), "forward", "site", "raw", "--stdio"))
		cmd.Stdin, cmd.Stdout = input, output
		p, service := s.Spawn(cmd), accept()
		rig.Must(t, errors.Join(input.Close(), output.Close(), screen.Close()))
		pass(t, keyboard, service)

		if how == "hangup" {
			p.Signal(syscall.SIGHUP)
		} else {
			_, err = service.Write([]byte{1})
			rig.Must(t, err)
		}
		if _, stderr := p.MustExit(1); stderr != "" {
			t.Errorf("after a %s, it said %q", how, stderr)
		}
		mustBeReset(t, "service", service)
		rig.Must(t, keyboard.Close())
	}
	// Had a session expired instead, the provider would have reported a cut.
	provider.Signal(syscall.SIGTERM)
	if _, stderr := provider.MustExit(0); strings.Contains(stderr, "was cut") {
		t.Errorf("the provider said:\n%s", stderr)
	}
}
