package wire

import (
	"bytes"
	"testing"
)

func TestTheFirstSelectorCountsAndAllAreTakenOff(t *testing.T) {
	var all, want Headers
	for _, header := range [][2]string{{"a", "1"}, {SelectHeader, "version=2"}, {"b", ""}, {SelectHeader, "version=3"}} {
		all, _ = all.Add(header[0], header[1])
		if header[0] != SelectHeader {
			want, _ = want.Add(header[0], header[1])
		}
	}
	if value, rest, found := CutSelector(all); !found || string(value) != "version=2" || !bytes.Equal(rest, want) {
		t.Errorf("got %q, %q, %v", value, rest, found)
	}
}

func FuzzCutSelector(f *testing.F) {
	seed, _ := Headers(nil).Add(SelectHeader, "version=2")
	f.Add([]byte(seed))
	f.Fuzz(func(t *testing.T, headers []byte) {
		before := bytes.Clone(headers)
		_, rest, _ := CutSelector(headers)
		if _, _, again := CutSelector(rest); again || !bytes.Equal(headers, before) {
			t.Fatalf("%q became %q, and left %q", before, headers, rest)
		}
	})
}

func FuzzOnlyTheFirstBytesJudgeAStream(f *testing.F) {
	f.Add([]byte("HTTP/1.1 50"))
	f.Add([]byte("HTTP/1.1 503 Service Unavailable\r\n\r\n"))
	f.Add([]byte("HTTP/1.1 200 OK\r\n\r\n\r\nGrpc-Status: 14"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := Segment{Op: SegmentData, FromProvider: true, Data: data}
		header, _, _ := bytes.Cut(data, []byte("\r\n\r\n"))
		mayFail := bytes.HasPrefix(data, []byte("HTTP/1.1 50")) || bytes.Contains(header, []byte("Grpc-Status"))
		if s.Outcome() == OutcomeFailure && !mayFail {
			t.Fatalf("%q is a failure", data)
		}
		if s.Offset = 1; s.Outcome() != OutcomeNone {
			t.Fatalf("%q is judged in the middle of a stream", data)
		}
	})
}
