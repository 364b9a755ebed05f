package source

import (
	"bytes"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func split(from mark, input []byte, chunk, limit int) []line {
	s := splitter{at: from, limit: limit}
	for part := range slices.Chunk(input, chunk) {
		s.write(part)
	}
	s.finish()
	return s.lines
}

func TestLinesAreReadHoweverTheyWereSaved(t *testing.T) {
	const windows = "\"é\"\r\n\r\n\"\u0a0d😀\"\r\n"
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, text := range []string{windows, "\ufeff" + windows, little, big, "\"é\"\r \r\"\u0a0d😀\"", "\"é\"\n\t\n\ufeff\"\u0a0d😀\"\n\n"} {
		lines := split(mark{}, []byte(text), 1, 100)
		if len(lines) != 2 || string(lines[0].text) != `"é"` || string(lines[1].text) != "\"\u0a0d😀\"" || lines[1].end.Line != 3 {
			t.Errorf("%q gave %+v", text, lines)
		}
	}
}

func TestALongLineIsInvalidAndTheNextIsRead(t *testing.T) {
	lines := split(mark{}, []byte("12345\n123456789\n1\n"), 4, 5)
	var got []string
	for _, l := range lines {
		got = append(got, string(l.text)+l.record("f", "r").Problem)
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
	f.Fuzz(func(t *testing.T, input []byte, chunk uint8) {
		input = input[:min(len(input), 256)]
		whole := split(mark{}, input, len(input)+1, 16)
		if got := split(mark{}, input, int(chunk)+1, 16); !reflect.DeepEqual(got, whole) {
			t.Fatalf("in parts: %+v\nwhole: %+v", got, whole)
		}
		for i, l := range whole {
			rest := split(l.end, input[l.end.Offset:], 7, 16)
			same := func(a, b line) bool { return a.end == b.end && bytes.Equal(a.text, b.text) }
			if l.end.Sum != crc32.ChecksumIEEE(input[:l.end.Offset]) || !slices.EqualFunc(rest, whole[i+1:], same) {
				t.Fatalf("after %+v: %+v\nwant %+v", l.end, rest, whole[i+1:])
			}
		}
	})
}
