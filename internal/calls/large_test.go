package calls

import (
	"bytes"
	"testing"

	"github.com/soe-router/soe/internal/wire"
)

func TestAnOfferCountsOnlyFromTheSessionThatMadeIt(t *testing.T) {
	for value, want := range map[string]bool{"7 3": true, "8 3": false, "7": false, "7 -3": false, wire.LargeBody: false} {
		headers, _ := wire.WithStreamHeader(value, nil)
		task := Task{Header: wire.Header{Kind: wire.KindRequest}, ID: wire.CallID{Caller: 7}, Headers: headers}
		task.takeStreamHeader()
		if task.Large != want || want && task.offer != 3 || (len(task.Headers) == 0) != (want || value == "8 3") {
			t.Errorf("%q gave Large %v, the number %d and the headers %q", value, task.Large, task.offer, task.Headers)
		}
	}
}

func FuzzStreamHeader(f *testing.F) {
	offer, _ := wire.WithStreamHeader(wire.OfferStream(7, 3), wire.Headers("\x01a\x00\x01b"))
	f.Add([]byte(offer))
	f.Fuzz(func(t *testing.T, headers []byte) {
		task := Task{ID: wire.CallID{Caller: 7}, Headers: headers}
		task.takeStreamHeader()
		if !bytes.HasSuffix(headers, task.Headers) || task.Large && len(task.Headers) == len(headers) {
			t.Errorf("%q gave Large %v and the headers %q", headers, task.Large, task.Headers)
		}
	})
}

func TestNoStreamIsAcceptedUnderALeaderWithoutStreams(t *testing.T) {
	s := NewSession(Config{NewToken: func() string { return "token" }})
	s.Login(&wire.Hello{Cluster: "c", Term: 1})
	s.Attach(0, &wire.Welcome{Session: 1, Slots: 1, MaxPayload: 1024})
	task := &Task{Payload: make([]byte, wire.OpeningSize)}
	if _, _, refusal := s.AcceptStream(task, nil); refusal == nil || refusal.Code != wire.CodeUnsupported || s.HasOutput() {
		t.Errorf("it was refused with %v, and has output: %v", refusal, s.HasOutput())
	}
}
