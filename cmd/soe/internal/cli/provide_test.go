//go:build unix

package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/soe-router/soe/client"
)

func TestProvideRunsACommandForEachCall(t *testing.T) {
	s, _, billing := callShell(t)
	provider := s.as(billing).start("provide", "shout", "--", "sh", "-c",
		`tr a-z A-Z; printf '|%s' "$SOE_CALL_APP" "$SOE_CALL_SERVICE" "$SOE_CALL_HEADER_X_NOTE"`)
	got := s.ok("call", "billing", "shout", "$(id) hi", "--wait", "-H", "x-note=`id`; $HOME", "-H", "PATH=/absent")
	if want := "$(ID) HI|shop|shout|`id`; $HOME"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	provider.stop()
	provider.exits(exitDone, "Providing billing/shout as instance 1")
}

func TestACommandGetsZeroBytesPercentEncodedAndListed(t *testing.T) {
	s, c, billing := callShell(t)
	s.as(billing).start("provide", "show", "--", "sh", "-c",
		`printf '%s|' "$SOE_CALL_ORDER_KEY" "$SOE_CALL_HEADER_APP_TRACE" "$SOE_CALL_HEADER_PLAIN" "$SOE_CALL_ENCODED"`)
	got, err := c.Dial("kafka", nil).Call(t.Context(), "billing", "show", nil,
		client.OrderKey("\x00\x00\x00*"), client.Header("app:trace", "a \x00"), client.Header("plain", "100%25\n\x01"))
	if want := "%00%00%00%2A|a%20%00|100%25\n\x01|SOE_CALL_HEADER_APP_TRACE SOE_CALL_ORDER_KEY|"; string(got) != want {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestAFailedCommandTellsItsCallerWhy(t *testing.T) {
	s, c, billing := callShell(t)
	provider := s.as(billing).start("provide", "fail", "--", "sh", "-c", "echo partial; echo no funds >&2; exit 7")
	if out := s.start("call", "billing", "fail", "--wait").exits(exitFailed, "exit status 7: no funds").stdout.String(); out != "" {
		t.Errorf("the caller printed %q", out)
	}
	contains(t, provider.stderr.String(), "no funds")

	s.as(billing).start("provide", "flood", "--", "cat", "/dev/zero")
	if _, err := c.Dial("small", nil).Call(t.Context(), "billing", "flood", nil, client.Wait()); !errors.Is(err, client.ErrTooLarge) {
		t.Errorf("a caller that takes no large answer got %v", err)
	}
}

func fifo(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAStoppingProviderFinishesItsCalls(t *testing.T) {
	s, _, billing := callShell(t)
	gate := fifo(t)
	provider := s.as(billing).start("provide", "slow", "--", "cat", gate)
	caller := s.start("call", "billing", "slow", "--wait")
	w, err := os.OpenFile(gate, os.O_WRONLY, 0) // returns once the command runs
	if err != nil {
		t.Fatal(err)
	}
	provider.stop()
	provider.stderr.waitFor(t, "Stopping")
	_, err = w.WriteString("finished")
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	contains(t, caller.exits(exitDone).stdout.String(), "finished")
	provider.exits(exitDone)
}

func TestACancelledCallKillsTheCommandAndItsChildren(t *testing.T) {
	s, _, billing := callShell(t)
	held := fifo(t)
	s.as(billing).start("provide", "hang", "--", "sh", "-c", `sleep 600 >"$0" & wait`, held)
	caller := s.start("call", "billing", "hang", "--wait", "--timeout", "10m")
	r, err := os.Open(held)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	caller.stop()
	caller.exits(exitFailed, "interrupted")
	// The pipe ends when the grandchild does.
	var end syncBuffer
	go func() {
		_, _ = io.Copy(&end, io.MultiReader(r, strings.NewReader("closed")))
	}()
	end.waitFor(t, "closed")
}
