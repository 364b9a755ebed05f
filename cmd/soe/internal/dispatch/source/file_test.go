package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

var testOptions = Options{BatchSize: 100, MaxValue: 1 << 20, Logger: slog.New(slog.DiscardHandler)}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func appendTo(t *testing.T, path, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	must(t, err)
	_, err = f.WriteString(text)
	must(t, errors.Join(err, f.Close()))
}

// expect reads the next batch, which may be empty, and commits its first commit records.
func expect(t *testing.T, s Source, want string, commit int) (records []Record) {
	t.Helper()
	for try := 0; len(records) == 0 && try < 3; try++ {
		batch, err := s.Read(t.Context(), time.Second)
		records = batch.Records
		if !errors.Is(err, ErrEnd) {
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
		s.Release(t.Context())
	}
	return records
}

func newFile(t *testing.T, text string, follow bool) FileConfig {
	dir := t.TempDir()
	cfg := FileConfig{Path: filepath.Join(dir, "in.jsonl"), StateDir: dir, Follow: follow}
	appendTo(t, cfg.Path, text)
	return cfg
}

func TestAFileGoesOnFromWhatWasCommitted(t *testing.T) {
	cfg := newFile(t, "1\n2\n3", false)
	run := func(want string, commit int) []Record {
		t.Helper()
		f, err := File(cfg, testOptions)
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
	appendTo(t, cfg.Path, "\n4\n")
	run("4", 1)

	must(t, os.WriteFile(cfg.Path, []byte("9\n2\n3\n4\n5\n"), 0o600))
	if other := run("9 2 3 4 5", 5); other[1].ID == first[1].ID {
		t.Errorf("lines of two files share the id %s", first[1].ID)
	}
}

func TestAFollowedFileMayBeRotatedTruncatedOrSavedAgain(t *testing.T) {
	long := strings.Repeat("x", 3*readSize)
	cfg := newFile(t, long+"\n1\n2", true)
	f, err := File(cfg, testOptions)
	must(t, err)
	defer f.Close(t.Context())
	expect(t, f, long+" 1", 2)
	expect(t, f, "", 0) // the writer is within a line
	appendTo(t, cfg.Path, "2\n")
	expect(t, f, "22", 1)

	appendTo(t, cfg.Path+".new", long+"\n1\n22\n3\n")
	must(t, os.Rename(cfg.Path+".new", cfg.Path))
	expect(t, f, "3", 1)

	must(t, os.Rename(cfg.Path, cfg.Path+".1"))
	appendTo(t, cfg.Path+".1", "4")
	appendTo(t, cfg.Path, "55\n")
	expect(t, f, "4", 1)
	expect(t, f, "55", 1)

	must(t, os.WriteFile(cfg.Path, []byte("6\n7\n"), 0o600)) // truncated, and already longer than it was
	expect(t, f, "6 7", 2)
	must(t, os.WriteFile(cfg.Path, []byte("88\n"), 0o600))
	expect(t, f, "88", 1)

	if _, err := File(cfg, testOptions); err == nil || !strings.Contains(err.Error(), "another dispatcher") {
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

func TestAFollowedUTF16FileMayStopInsideACharacter(t *testing.T) {
	raw := utf16(unicode.LittleEndian, "one\r\n😀\r\nlast\r\n")
	cfg := newFile(t, raw[:12], true)
	f, err := File(cfg, testOptions)
	must(t, err)
	defer f.Close(t.Context())
	expect(t, f, "one", 1)
	appendTo(t, cfg.Path, raw[12:15])
	expect(t, f, "", 0)
	appendTo(t, cfg.Path, raw[15:])
	expect(t, f, "😀 last", 2)
}

func TestAFollowedFileOfTwoBytesWaitsForAThird(t *testing.T) {
	cfg := newFile(t, "1\n", true)
	f, err := File(cfg, testOptions)
	must(t, err)
	defer f.Close(t.Context())
	expect(t, f, "", 0)
	appendTo(t, cfg.Path, "2")
	expect(t, f, "1", 1)
}

func TestAnEditAfterTheLastCommittedLineRepeatsNothing(t *testing.T) {
	cfg := newFile(t, "1\n2\n3\n", true)
	f, err := File(cfg, testOptions)
	must(t, err)
	defer f.Close(t.Context())
	expect(t, f, "1 2 3", 1)
	must(t, os.WriteFile(cfg.Path, []byte("1\ntwo\n3\n"), 0o600))
	expect(t, f, "two 3", 2)
}

func TestABookmarkOfRawBytesIsResumedWithTheSameIDs(t *testing.T) {
	const read, whole = "é1\r\n\r\n2\r", "é1\r\n\r\n2\r\n3\r\n"
	for _, c := range []struct{ encoding, read, whole, want string }{
		{"utf-8", read, whole, "3"},
		{"utf-8", "\ufeff" + read, "\ufeff" + whole, "3"},
		{"utf-16le", utf16(unicode.LittleEndian, read), utf16(unicode.LittleEndian, whole), "3"},
		{"utf-16be", utf16(unicode.BigEndian, read), utf16(unicode.BigEndian, whole), "3"},
		{"utf-8", read, "another\nfile\nentirely\n", "another file entirely"},
	} {
		cfg := newFile(t, c.whole, false)
		store, _, err := openBookmark(cfg.StateDir, cfg.Path, cfg.Group)
		must(t, err)
		var old bookmarks
		must(t, json.Unmarshal(fmt.Appendf(nil, `{"run":"OLDRUN","at":{"offset":%d,"line":3,"sum":%d,"encoding":%q,"after_cr":true}}`,
			len(c.read), crc32.ChecksumIEEE([]byte(c.read)), c.encoding), &old))
		must(t, errors.Join(store.save(old), store.close()))

		f, err := File(cfg, testOptions)
		must(t, err)
		if id := expect(t, f, c.want, 3)[0].ID; (id == "in.jsonl/OLDRUN/4") != (c.want == "3") {
			t.Errorf("%q: the first ID is %s", c.whole, id)
		}
		must(t, f.Close(t.Context()))

		f, err = File(cfg, testOptions)
		must(t, err)
		expect(t, f, "", 0)
		must(t, f.Close(t.Context()))
	}
}

// The decoder holds back the last bytes of these files, which must not look like a truncation.
func TestFollowingAShortFileThatWasDispatchedRepeatsNothing(t *testing.T) {
	for _, c := range []struct{ dispatched, appended string }{
		{"1\n", "2\n"},
		{"1", "\n2\n"},
	} {
		cfg := newFile(t, c.dispatched, false)
		f, err := File(cfg, testOptions)
		must(t, err)
		first := expect(t, f, "1", 1)[0].ID
		must(t, f.Close(t.Context()))

		cfg.Follow = true
		f, err = File(cfg, testOptions)
		must(t, err)
		expect(t, f, "", 0)
		appendTo(t, cfg.Path, c.appended)
		if second := expect(t, f, "2", 1)[0].ID; filepath.Dir(second) != filepath.Dir(first) {
			t.Errorf("%q: the IDs %s and %s are of different runs", c.dispatched, first, second)
		}
		must(t, f.Close(t.Context()))
	}
}

func TestAFollowedFileThatIsCutToTwoBytesIsReadFromItsStart(t *testing.T) {
	cfg := newFile(t, "1\n2\n", true)
	f, err := File(cfg, testOptions)
	must(t, err)
	defer f.Close(t.Context())
	expect(t, f, "1 2", 2)
	must(t, os.Truncate(cfg.Path, 2))
	expect(t, f, "", 0)
	appendTo(t, cfg.Path, "2\n")
	expect(t, f, "1 2", 2)
}
