package source

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var testOptions = Options{Batch: 100, MaxValue: 1 << 20, Logger: slog.New(slog.DiscardHandler)}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, path, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	must(t, err)
	_, err = f.WriteString(text)
	must(t, errors.Join(err, f.Close()))
}

// expect reads the next batch, which may be none, and commits so many of it.
func expect(t *testing.T, s Source, want string, commit int) (records []Record) {
	t.Helper()
	for try := 0; len(records) == 0 && try < 3; try++ {
		batch, err := s.Read(t.Context())
		if records = batch.Records; !errors.Is(err, ErrEnd) {
			must(t, err)
		}
	}
	var values []string
	done := make([]bool, len(records))
	for i, r := range records {
		values, done[i] = append(values, string(r.Value)), i < commit
	}
	if got := strings.Join(values, " "); got != want {
		t.Fatalf("read %.80q, want %.80q", got, want)
	}
	if len(records) > 0 {
		must(t, s.Commit(t.Context(), done))
	}
	return records
}

func newLines(t *testing.T, text string, follow bool) Lines {
	dir := t.TempDir()
	l := Lines{Path: filepath.Join(dir, "in.jsonl"), StateDir: dir, Follow: follow}
	add(t, l.Path, text)
	return l
}

func TestAFileGoesOnFromWhatWasCommitted(t *testing.T) {
	l := newLines(t, "1\n2\n3", false)
	run := func(want string, commit int) []Record {
		t.Helper()
		f, err := File(l, testOptions)
		must(t, err)
		defer f.Close(t.Context())
		return expect(t, f, want, commit)
	}
	first := run("1 2 3", 0)
	run("1 2 3", 1)
	if again := run("2 3", 2); again[0].ID != first[1].ID {
		t.Errorf("one line was %s and then %s", first[1].ID, again[0].ID)
	}
	run("", 0)
	add(t, l.Path, "\n4\n")
	run("4", 1)

	must(t, os.WriteFile(l.Path, []byte("9\n2\n3\n4\n5\n"), 0o600))
	if other := run("9 2 3 4 5", 5); other[1].ID == first[1].ID {
		t.Errorf("lines of two files share the id %s", first[1].ID)
	}
}

func TestAFollowedFileMayBeRotatedTruncatedOrSavedAgain(t *testing.T) {
	long := strings.Repeat("x", 3*chunkSize)
	l := newLines(t, long+"\n1\n2", true)
	f, err := File(l, testOptions)
	must(t, err)
	defer f.Close(t.Context())
	expect(t, f, long+" 1", 2)
	expect(t, f, "", 0) // the writer is within a line
	add(t, l.Path, "2\n")
	expect(t, f, "22", 1)

	add(t, l.Path+".new", long+"\n1\n22\n3\n")
	must(t, os.Rename(l.Path+".new", l.Path))
	expect(t, f, "3", 1)

	must(t, os.Rename(l.Path, l.Path+".1"))
	add(t, l.Path+".1", "4")
	add(t, l.Path, "5\n")
	expect(t, f, "4", 1)
	expect(t, f, "5", 1)

	must(t, os.WriteFile(l.Path, []byte("6\n7\n"), 0o600)) // truncated, and already longer than it was
	expect(t, f, "6 7", 2)
	must(t, os.WriteFile(l.Path, []byte("8\n"), 0o600))
	expect(t, f, "8", 1)

	if _, err := File(l, testOptions); err == nil || !strings.Contains(err.Error(), "another dispatcher") {
		t.Errorf("a second reader got %v", err)
	}
}

func TestAPipeSaysWhatItLost(t *testing.T) {
	p := Pipe(io.NopCloser(strings.NewReader("1\n\n2\n3\n")), testOptions)
	expect(t, p, "1 2 3", 1)
	if err := p.Close(t.Context()); err == nil || !strings.Contains(err.Error(), "from line 3 on") {
		t.Errorf("got %v", err)
	}
}
