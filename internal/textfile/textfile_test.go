package textfile

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func lines(r io.Reader, limit int) (got []string, err error) {
	for line, err := range Lines(r, limit) {
		if err != nil {
			return got, err
		}
		got = append(got, string(line))
	}
	return got, nil
}

func TestLinesAreTheSameHoweverTheFileWasSaved(t *testing.T) {
	for name, text := range map[string]string{
		"plain":       "a\n\né\n",
		"no last end": "a\n\né",
		"CR":          "a\r\ré\r",
		"CRLF":        "a\r\n\r\né\r\n",
		"UTF-8 mark":  "\ufeffa\n\né\n",
		"UTF-16 LE":   "\xff\xfea\x00\r\x00\n\x00\n\x00\xe9\x00",
		"UTF-16 BE":   "\xfe\xff\x00a\x00\n\x00\n\x00\xe9\x00\n",
	} {
		got, err := lines(iotest.OneByteReader(strings.NewReader(text)), 2)
		if want := []string{"a", "", "é"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

// A read of the pipe would block for ever, so each line must arrive without one.
func TestACompleteLineIsNotHeldBackForMoreInput(t *testing.T) {
	for _, text := range []string{"{}\n", "{}\r", "\ufeff{}\n", "\xff\xfe{\x00}\x00\r\x00"} {
		r, w := io.Pipe()
		defer w.Close()
		go io.WriteString(w, text) //nolint:errcheck // the line's arrival is the check
		for line, err := range Lines(r, 10) {
			if string(line) != "{}" || err != nil {
				t.Errorf("%q: got %q, %v", text, line, err)
			}
			break
		}
	}
}

func TestAFirstLineOfOneByteArrivesWithTheThirdByteOrTheEnd(t *testing.T) {
	open := io.MultiReader(strings.NewReader("a\nb"), iotest.ErrReader(io.ErrNoProgress))
	for _, r := range []io.Reader{open, strings.NewReader("a\n")} {
		if got, _ := lines(iotest.OneByteReader(r), 10); !slices.Equal(got, []string{"a"}) {
			t.Errorf("got %q", got)
		}
	}
}

func TestAnEndlessLineIsAnErrorAtTheLimit(t *testing.T) {
	endless := io.MultiReader(strings.NewReader("abcd"), iotest.ErrReader(io.ErrNoProgress))
	if _, err := lines(endless, 3); err == nil || !strings.Contains(err.Error(), "line 1 has more") {
		t.Errorf("got %v", err)
	}
}

func TestResumeRefusesAnotherText(t *testing.T) {
	first := NewLineReader(strings.NewReader("one\ntwo\n"), 10)
	if _, err := first.Next(); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]error{"one\nmore": nil, "one\n": nil, "one": ErrDifferentText, "One\ntwo\n": ErrDifferentText} {
		if err := NewLineReader(strings.NewReader(text), 10).Resume(t.Context(), first.Position()); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", text, err, want)
		}
	}
}

func TestALongLineIsAnErrorThatNamesIt(t *testing.T) {
	const limit = 200_000
	long := strings.Repeat("x", limit)
	got, err := lines(strings.NewReader(long+"\r\n"+long+"y\nlater\n"), limit)
	if len(got) != 1 || got[0] != long || err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %d lines and %v", len(got), err)
	}
}

func TestALineCutOffByAnErrorIsNotYielded(t *testing.T) {
	broken := errors.New("broken")
	got, err := lines(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(broken)), 10)
	if !slices.Equal(got, []string{"whole"}) || !errors.Is(err, broken) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestReadStopsAtItsLimit(t *testing.T) {
	if text, err := Read(strings.NewReader("\ufeffabc"), 3); string(text) != "abc" || err != nil {
		t.Errorf("at the limit: %q, %v", text, err)
	}
	if _, err := Read(strings.NewReader("abcd"), 3); err == nil {
		t.Error("over the limit: no error")
	}
}

func FuzzLines(f *testing.F) {
	f.Add([]byte("a\r\n\nb\r"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, _ := Read(bytes.NewReader(data), 3*len(data))
		var want []string
		for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))) {
			want = append(want, strings.TrimSuffix(line, "\n"))
		}
		if got, err := lines(bytes.NewReader(data), len(text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}
