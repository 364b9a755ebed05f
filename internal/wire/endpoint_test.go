package wire

import (
	"bytes"
	"errors"
	"testing"
)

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
