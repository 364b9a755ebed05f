package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"testing"
)

func TestANamedRequestMatchesItsTestVector(t *testing.T) {
	const vector = "0000002a0000000002000001090000000700000000000000000003000000050000" + "03e8000000" + "03616e6e" + "68690d0a"
	sent := Envelope{Stamp: Stamp{Slot: 3, Epoch: 5, Timeout: 1000}, Endpoint: []byte("ann"), Payload: []byte("hi")}
	b := AppendCall(nil, Header{ToID: 2, Service: 1, Kind: KindRequest, MessageID: 7}, &sent)
	if got := hex.EncodeToString(b); got != vector || len(b) != sent.FrameSize() {
		t.Fatalf("got %s, and the size %d", got, sent.FrameSize())
	}
	f, err := Split(b, MaxLoginLength)
	if err != nil {
		t.Fatal(err)
	}
	e, err := f.Envelope()
	if h := f.Header(); err != nil || h.Kind != KindRequest || h.Flags != FlagNamed || string(e.Endpoint) != "ann" || string(e.Payload) != "hi" {
		t.Errorf("got %+v, %+v and %v", h, e, err)
	}
}

func TestANameMustFitAndBelongToARequest(t *testing.T) {
	for _, rest := range []string{"", "\x00x", "\x03an"} {
		body := append(make([]byte, envelopeSize), rest...)
		f := Frame(AppendFrame(nil, Header{Service: 1, Kind: KindRequest, Flags: FlagNamed}, body))
		if _, err := f.Envelope(); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q gave %v", rest, err)
		}
	}
	answer := AppendCall(nil, Header{Service: 1, Kind: KindResponse}, &Envelope{Endpoint: []byte("ann")})
	if _, err := Split(answer, MaxLoginLength); !errors.Is(err, ErrMalformed) {
		t.Errorf("a named answer gave %v", err)
	}
}

func FuzzBroadcastResults(f *testing.F) {
	first := BroadcastResult{Kind: KindResponse, Endpoint: []byte("ann"), Body: []byte("hi")}.Append(nil)
	f.Add(BroadcastResult{Kind: KindError}.Append(first))
	f.Add(first[:len(first)-1])
	f.Fuzz(func(t *testing.T, payload []byte) {
		results, err := ParseBroadcastResults(payload)
		if err != nil {
			return
		}
		var again []byte
		size := 0
		for _, r := range results {
			again, size = r.Append(again), size+r.Size()
		}
		if !bytes.Equal(again, payload) || size != len(payload) {
			t.Errorf("%x became %x, of size %d", payload, again, size)
		}
	})
}
