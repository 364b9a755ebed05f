package calls

import (
	"strings"
	"testing"

	"github.com/soe-router/soe/internal/wire"
)

func newBorrowingFixture(t *testing.T) *fixture {
	return newFixture(t, Config{Borrows: func(int16) bool { return true }})
}

// echoLarge runs a call whose payload is the letter many times, and whose answer is a part of that.
func (s *fixture) echoLarge(slot uint16, id uint32, letter string) *borrowedBuffer {
	s.t.Helper()
	s.receive(wire.AppendCall(nil, wire.Header{Kind: wire.KindRequest, Service: 1, MessageID: id}, &wire.Envelope{
		Stamp: wire.Stamp{Slot: slot, Timeout: 30_000}, Payload: []byte(strings.Repeat(letter, minBorrowed)),
	}))
	task := s.start(id)[0]
	s.Provider.Finish(s.now, task, task.Payload[10:15:15], nil)
	return task.buffer
}

func TestABorrowedPayloadThatIsTheAnswerLastsUntilItsSlotIsUsedAgain(t *testing.T) {
	s := newBorrowingFixture(t)
	first := s.echoLarge(1, 1, "a")
	s.wantOutput("#1 aaaaa")
	s.echoLarge(2, 2, "b")
	s.retry(nth(1, ""))
	s.wantOutput("#2 bbbbb", "#1 aaaaa")
	if _, bytes := s.Provider.CacheSize(); bytes < 2*minBorrowed {
		t.Errorf("the cache counts %d bytes for two whole buffers", bytes)
	}

	s.request(request{slot: 1, id: 3})
	if first.users != 0 {
		t.Errorf("the first buffer still has %d users", first.users)
	}
}

func TestABorrowedPayloadLastsUntilItsAnswerIsOutput(t *testing.T) {
	s := newBorrowingFixture(t)
	s.echoLarge(1, 1, "a")
	s.echoLarge(1, 2, "b") // the caller has given the first up, and reuses its slot
	s.echoLarge(1, 3, "c")
	s.wantOutput("#1 aaaaa", "#2 bbbbb", "#3 ccccc")
}
