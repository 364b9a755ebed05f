package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"
)

const (
	heartbeatVector = "0000000f000000000000fff801000000090d0a"
	requestVector   = "0000002c000000000200000101000000070000000000000000000300000005000003e80100056b016100016268690d0a"
)

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(s)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestSplitWaitsForAWholeFrame(t *testing.T) {
	whole := unhex(t, requestVector)
	for n := range whole {
		if f, err := Split(whole[:n], MaxLoginLength); f != nil || err != nil {
			t.Fatalf("after %d bytes: %x, %v", n, f, err)
		}
	}
	if f, err := Split(append(slices.Clone(whole), 0, 0), MaxLoginLength); !bytes.Equal(f, whole) || err != nil {
		t.Fatalf("got %x, %v", f, err)
	}
}

func TestMalformedFramesNameTheirFault(t *testing.T) {
	for _, tc := range []struct{ frame, want string }{
		{"0000000e", "length, 14,"},
		{"ffffffff", "length, 4294967295,"},
		{"0000000f000000000000fff801000000090d0b", "0D 0A"},
		{"0000000f000000000000fff808000000090d0a", "kind, 8,"},
		{heartbeatVector, "an envelope needs"},
		{strings.Replace(requestVector, "03e8010005", "03e8ff0005", 1), "key and headers"},
		{strings.Replace(requestVector, "0161000162", "0161000262", 1), "a header does not fit"},
	} {
		f, err := Split(unhex(t, tc.frame), MaxLoginLength)
		if err == nil {
			_, err = f.Envelope()
		}
		if !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.frame, err, tc.want)
		}
	}
}

func FuzzSplit(f *testing.F) {
	f.Add(unhex(f, heartbeatVector))
	f.Add(unhex(f, requestVector))
	f.Fuzz(func(t *testing.T, in []byte) {
		frame, err := Split(in, MaxLoginLength)
		if frame == nil || err != nil {
			return
		}
		if again := AppendFrame(nil, frame.Header(), frame.Body()); !bytes.Equal(again, frame) {
			t.Fatalf("%x was written back as %x", frame, again)
		}
	})
}

func FuzzEnvelope(f *testing.F) {
	f.Add(Frame(unhex(f, requestVector)).Body())
	f.Fuzz(func(t *testing.T, body []byte) {
		h := Header{Kind: KindRequest, Service: 1}
		frame := Frame(AppendFrame(nil, h, body))
		e, err := frame.Envelope()
		if err != nil {
			return
		}
		var headers Headers
		for name, value := range e.Headers.All() {
			headers, err = headers.Add(string(name), string(value))
			if err != nil {
				t.Fatal(err)
			}
		}
		e.Headers = headers
		if again := AppendCall(nil, h, &e); !bytes.Equal(again, frame) || len(again) != e.FrameSize() {
			t.Fatalf("%x was written back as %x", frame, again)
		}
	})
}

func FuzzProbe(f *testing.F) {
	f.Add(AppendCallID(nil, CallID{Caller: 1, Slot: 2, MessageID: 3}))
	f.Fuzz(func(t *testing.T, body []byte) {
		ids, err := ParseProbe(body)
		if err != nil {
			return
		}
		var again []byte
		for _, id := range ids {
			again = AppendCallID(again, id)
		}
		if !bytes.Equal(again, body) {
			t.Fatalf("%x was written back as %x", body, again)
		}
	})
}
