//go:build unix

package calllog

import (
	"bufio"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheAccessLogCanBeMovedOrTruncated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, path := New("n1", 0), filepath.Join(t.TempDir(), "access.log")
		a, err := l.OpenAccessLog(path, slog.New(slog.DiscardHandler))
		must(t, err)
		defer a.Close()
		add := func(id string) {
			l.Add(&record{ID: id, Service: "two\nlines"}, Route{}, false)
			time.Sleep(2 * writeInterval)
		}
		expect := func(path, id string) {
			t.Helper()
			var r record
			text, err := os.ReadFile(path)
			must(t, err)
			must(t, json.Unmarshal(text, &r))
			if r.ID != id || strings.Count(string(text), "\n") != 1 {
				t.Errorf("%s has %q, want one line for %s", path, text, id)
			}
		}
		add("a")
		must(t, os.Rename(path, path+".1"))
		add("b")
		expect(path+".1", "a")
		expect(path, "b")
		must(t, os.Truncate(path, 0))
		l.Add(&record{ID: "c"}, Route{}, false)
		a.Close()
		expect(path, "c")
	})
}

func TestAFileThatTakesNothingHoldsUpNoCallAndItsLossesAreCounted(t *testing.T) {
	t.Parallel()
	l, path := New("n1", 0), filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	a, err := l.OpenAccessLog(path, slog.New(slog.DiscardHandler))
	must(t, err)
	defer a.Close()
	var added, dropped uint64
	for ; dropped == 0; _, dropped = a.Counts() {
		l.Add(&record{}, Route{}, false)
		added++
	}

	// Once somebody reads, each call has either its line or its place in the count.
	pipe, err := os.Open(path)
	must(t, err)
	defer pipe.Close()
	lines := bufio.NewScanner(pipe)
	for n := range added - dropped {
		if !lines.Scan() {
			t.Fatalf("only %d of %d lines came", n, added-dropped)
		}
	}
	a.Close()
	if written, _ := a.Counts(); written+dropped != added {
		t.Errorf("of %d calls, %d were written and %d dropped", added, written, dropped)
	}
}
