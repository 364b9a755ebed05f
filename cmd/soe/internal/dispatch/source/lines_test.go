package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/soe-router/soe/internal/textfile"
)

// readLines returns the lines of input after a position, reading chunk bytes at a time.
func readLines(t *testing.T, from textfile.Position, input []byte, chunk, limit int) (lines []line) {
	t.Helper()
	raw := bytes.NewReader(input)
	r := newLineReader(readerFunc(func(p []byte) (int, error) { return raw.Read(p[:min(len(p), chunk)]) }), limit)
	must(t, r.Resume(t.Context(), from))
	for {
		l, err := nextLine(r, true)
		if errors.Is(err, io.EOF) {
			return lines
		}
		must(t, err)
		lines = append(lines, l)
	}
}

// utf16 encodes text with a byte order mark.
func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func TestLinesAreReadHoweverTheyWereSaved(t *testing.T) {
	const windows = "\"é\"\r\n\r\n\"\u0a0d😀\"\r\n"
	little, big := utf16(unicode.LittleEndian, windows), utf16(unicode.BigEndian, windows)
	for _, text := range []string{windows, "\ufeff" + windows, little, big, "\"é\"\r \r\"\u0a0d😀\"", "\"é\"\n\t\n\ufeff\"\u0a0d😀\"\n\n"} {
		lines := readLines(t, textfile.Position{}, []byte(text), 1, 100)
		if len(lines) != 2 || string(lines[0].text) != `"é"` || string(lines[1].text) != "\"\u0a0d😀\"" || lines[1].end.Line != 3 {
			t.Errorf("%q gave %+v", text, lines)
		}
	}
}

func TestALongLineIsInvalidAndTheNextIsRead(t *testing.T) {
	lines := readLines(t, textfile.Position{}, []byte("12345\n123456789\n1\n"), 4, 5)
	var got []string
	for _, r := range toRecords(lines, "f", "r") {
		got = append(got, string(r.Value)+r.Problem)
	}
	if want := []string{"12345", "12345the line has 9 bytes, which is over the limit; only its start is kept", "1"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// Neither the size of the reads nor a restart at a line may change what is read.
func FuzzLines(f *testing.F) {
	f.Add([]byte("a\r\n\r\nb\rc\n0123456789abcdefghij\nd"), uint8(1))
	f.Add([]byte("\xff\xfea\x00\r\x00\n\x00b\x00c"), uint8(2))
	f.Add([]byte("\xef\xbb"), uint8(0))
	f.Add([]byte("\x00\x00[\r\x00\n\x00 1,\x00\n\x00"), uint8(0))
	f.Fuzz(func(t *testing.T, input []byte, chunk uint8) {
		input = input[:min(len(input), 256)]
		text, err := textfile.Read(bytes.NewReader(input), 3*len(input))
		must(t, err)
		whole := readLines(t, textfile.Position{}, input, len(input)+1, 16)
		if got := readLines(t, textfile.Position{}, input, int(chunk)+1, 16); !reflect.DeepEqual(got, whole) {
			t.Fatalf("in parts: %+v\nwhole: %+v", got, whole)
		}
		if err := checkLayout("input", whole); err != nil && json.Valid(whole[0].text) {
			t.Fatalf("a whole first line was refused: %v", err)
		}
		for i, l := range whole {
			rest := readLines(t, l.end, input, 7, 16)
			same := func(a, b line) bool { return a.end == b.end && bytes.Equal(a.text, b.text) }
			if l.end.Sum != crc32.ChecksumIEEE(text[:l.end.Offset]) || !slices.EqualFunc(rest, whole[i+1:], same) {
				t.Fatalf("after %+v: %+v\nwant %+v", l.end, rest, whole[i+1:])
			}
		}
	})
}

func TestJSONOverSeveralLinesIsToldFromABrokenFirstLine(t *testing.T) {
	for text, want := range map[string]string{
		"[\n":                                   "array",
		"\ufeff[\r\n  1,\r\n  2\r\n]":           "array",
		"[{\"a\":1},\n{\"a\":2}]":               "array",
		"[{\"a\":1}\n,{\"a\":2}\n,{\"a\":3}\n]": "array",
		"{\n":                                   "object",
		"{\"a\":1,\n\"b\":2}\n":                 "object",
		"{\"all\": [\n1,\n2,\n3\n]}":            "object",
		"[1]\n[2]\n":                            "",
		"[1,\n[2]\n[3]\n":                       "",
		"[INFO] started\n1\n":                   "",
		"{\"a\":\n{\"a\":2}\n":                  "",
		"{\"a\":\n{\"a\":2}\n{\"a\":3}\n":       "",
		"\"torn\n1\n2\n":                        "",
		"1 2\n3\n":                              "",
	} {
		err := checkLayout("in", readLines(t, textfile.Position{}, []byte(text), 100, 100))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), "JSON "+want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
