//go:build unix

package cli

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/soe-router/soe/client"
)

// largeText is over the default limit on a payload.
var largeText = strings.Repeat("0123456789abcdefghi", 300_000)

func TestACallHasABodyAndAnAnswerOfAnySize(t *testing.T) {
	s, _, billing := callShell(t)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer service.Close()
	file := tempFile(t, largeText)
	for name, how := range map[string][]string{"command": {"--", "cat"}, "echo": {"--echo"}, "http": {"--http", service.URL}} {
		s.as(billing).start(append([]string{"provide", name}, how...)...)
		if got := s.ok("call", "billing", name, "@"+file, "--wait"); got != largeText {
			t.Errorf("%s: of %d bytes, %d came back", name, len(largeText), len(got))
		}
	}
	s.as(billing).start("provide", "fetch", "--", "sh", "-c", `cat "$0"; exit "$(head -c 1)"`, file)
	if got := s.withStdin("0"+largeText).ok("call", "billing", "fetch", "-", "--wait"); got != largeText {
		t.Errorf("a command that leaves its input unread gave %d bytes", len(got))
	}
	if got := s.ok("call", "billing", "fetch", "0"); got != largeText {
		t.Errorf("a small request got %d bytes", len(got))
	}
	s.start("call", "billing", "fetch", "7").exits(exitFailed, "exit status 7")
}

func TestACommandWhoseBodyIsCutIsKilledBeforeItsInputEnds(t *testing.T) {
	s, _, billing := callShell(t)
	stored := filepath.Join(t.TempDir(), "stored")
	provider := s.as(billing).start("provide", "store", "--", "sh", "-c", `cat >/dev/null; touch "$0"`, stored)
	s.stdin = io.MultiReader(strings.NewReader(largeText), iotest.ErrReader(errors.New("the disk broke")))
	s.start("call", "billing", "store", "-", "--wait").exits(exitUsage, "the disk broke")
	provider.stop()
	provider.exits(exitDone) // it has waited for the command
	if _, err := os.Stat(stored); err == nil {
		t.Error("the command took a part of the body for the whole")
	}
}

func TestASlowCallerGetsWhatTheCommandWroteBeforeItExited(t *testing.T) {
	s, c, billing := callShell(t)
	// The answer is a little more than the provider holds back, and the stream takes
	// that only as it is read. So the command exits with the rest in the pipe.
	const size = 4<<20 + 60_000
	s.as(billing).start("provide", "fetch", "--", "head", "-c", "4254304", "/dev/zero")
	answer, err := c.Dial("reader", nil).CallReader(t.Context(), "billing", "fetch", nil, client.Wait())
	if err != nil {
		t.Fatal(err)
	}
	time.Sleep(1500 * time.Millisecond) // longer than the output of a background process is waited for
	if n, err := io.Copy(io.Discard, answer); n != size || err != nil {
		t.Errorf("got %d of %d bytes, and %v", n, size, err)
	}
}

func TestABackgroundProcessDoesNotKeepACallOpen(t *testing.T) {
	s, _, billing := callShell(t)
	s.as(billing).start("provide", "spawn", "--", "sh", "-c", `echo started; while echo more >&2; do sleep 0.2; done &`)
	contains(t, s.ok("call", "billing", "spawn", "--wait"), "started")
}

func TestABackgroundProcessGetsAllOfASmallBody(t *testing.T) {
	s, _, billing := callShell(t)
	count := filepath.Join(t.TempDir(), "count")
	script := `exec 3<&0; (sleep 0.1; wc -c >"$0.new"; mv "$0.new" "$0") <&3 >/dev/null 2>&1 &`
	s.as(billing).start("provide", "spawn", "--", "sh", "-c", script, count)
	s.withStdin(largeText[:200_000]).ok("call", "billing", "spawn", "-", "--wait") // more than a pipe holds
	var got []byte
	eventually(t, "the background process has counted", func() bool {
		got, _ = os.ReadFile(count)
		return len(got) > 0
	})
	contains(t, string(got), "200000")
}

func TestTheTimeoutStartsOnceASmallBodyHasBeenRead(t *testing.T) {
	s, _, billing := callShell(t)
	s.as(billing).start("provide", "echo", "--echo")
	s.ok("call", "billing", "echo", "--wait")
	rest, w := io.Pipe()
	time.AfterFunc(2500*time.Millisecond, func() { _ = w.Close() })
	s.stdin = io.MultiReader(strings.NewReader(largeText[:1<<20+1]), rest)
	s.ok("call", "billing", "echo", "-", "--timeout", "2s")
}
