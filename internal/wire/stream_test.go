package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
)

// segmentVector is the one in docs/protocol.md.
const segmentVector = "0000004300000000000000010700000000" + "0102" +
	"0000000080000001" + "0000000080000002" + "0000000000000003" +
	"0000000000000004" + "0000000000000005" + "0000000000010000" + "6869" + "0d0a"

func parseSegment(text string) (Segment, error) {
	b, _ := hex.DecodeString(text)
	return Frame(b).Segment()
}

func TestMalformedSegmentsNameTheirFault(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"00000000000100006869", "", "its body has 42 bytes"},
		{"6869", strings.Repeat("00", MaxSegment+1), "its body has 32819 bytes"},
		{"0102", "0502", "op, 5,"},
		{"0102", "0108", "flags, 0x8,"},
		{"0000000000000004", "0020000000000000", "2^53"},
	} {
		_, err := parseSegment(strings.Replace(segmentVector, c.old, c.new, 1))
		if !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzAnOpeningThatParsesEncodesToTheSameBytes(f *testing.F) {
	f.Add(Opening{Number: 7, Data: []byte("hi"), Fin: true}.Bytes())
	f.Add([]byte("short"))
	f.Add([]byte("12345678\x01"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if o, err := ParseOpening(b); err == nil && !bytes.Equal(o.Bytes(), b) {
			t.Errorf("%x became %x", b, o.Bytes())
		}
	})
}

func FuzzASegmentThatParsesEncodesToTheSameBytes(f *testing.F) {
	f.Add(Frame(unhex(f, segmentVector)).Body())
	f.Add([]byte("short"))
	f.Fuzz(func(t *testing.T, body []byte) {
		frame := Frame(AppendFrame(nil, Header{Kind: KindStream, Service: 1}, body))
		segment, err := frame.Segment()
		if err != nil {
			return
		}
		if again := AppendSegment(nil, &segment); !bytes.Equal(again, frame) {
			t.Errorf("%x became %x", frame, again)
		}
	})
}
