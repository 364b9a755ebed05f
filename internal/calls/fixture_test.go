package calls

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A fixture is a session, with the test as its router and its clock.
type fixture struct {
	*Session
	t           testing.TB
	now         time.Duration
	hello       wire.Hello
	welcome     wire.Welcome
	interrupted []uint32
}

func newFixture(t testing.TB, cfg Config) *fixture {
	s := &fixture{
		t: t, hello: wire.Hello{Cluster: "c", Term: 1},
		welcome: wire.Welcome{Session: 1, Epoch: 1, Slots: 8, Bytes: 100, MaxPayload: 50},
	}
	tokens := 0
	cfg.NewToken = func() string {
		tokens++
		return fmt.Sprint("token", tokens)
	}
	cfg.Interrupt = func(t *Task) { s.interrupted = append(s.interrupted, t.ID.MessageID) }
	s.Session = NewSession(cfg)
	s.connect()
	return s
}

func (s *fixture) connect() {
	s.t.Helper()
	if _, _, ok := s.Login(&s.hello); !ok {
		s.t.Fatal("it refused to log in")
	}
	s.Attach(s.now, &s.welcome)
}

func (s *fixture) newSession() {
	s.HandleRejection(wire.CodeSessionExpired, "")
	s.welcome.Session++
	s.connect()
}

// advance lets time go by, and calls Expire only when NextDeadline requests for it.
func (s *fixture) advance(d time.Duration) {
	end := s.now + d
	for s.NextDeadline() <= end {
		s.now = max(s.now, s.NextDeadline())
		s.Expire(s.now)
	}
	s.now = end
}

func (s *fixture) receive(f wire.Frame) {
	s.t.Helper()
	if err := s.Receive(s.now, f); err != nil {
		s.t.Fatal(err)
	}
}

// wantOutput checks all that the session has to write, one description per frame.
func (s *fixture) wantOutput(want ...string) {
	s.t.Helper()
	var got []string
	for s.HasOutput() {
		for out := s.Output(s.now, nil, 64); len(out) > 0; {
			f, err := wire.Split(out, 1<<20)
			if f == nil {
				s.t.Fatalf("its output is not whole frames: %v", err)
			}
			got, out = append(got, describe(f)), out[len(f):]
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("it wrote %q, want %q", got, want)
	}
}

func describe(f wire.Frame) string {
	h := f.Header()
	if h.IsControl() {
		ids, _ := wire.ParseProbe(f.Body())
		held := "holds"
		for _, id := range ids {
			held += fmt.Sprint(" #", id.MessageID)
		}
		return held
	}
	e, _ := f.Envelope()
	switch h.Kind {
	case wire.KindRequest:
		verb := "call"
		if h.Flags&wire.FlagRetry != 0 {
			verb = "retry"
		}
		return fmt.Sprintf("%s #%d %.5s slot=%d epoch=%d", verb, h.MessageID, e.Payload, e.Slot, e.Epoch)
	case wire.KindCancel:
		return fmt.Sprintf("cancel #%d", h.MessageID)
	case wire.KindError:
		var failure wire.Error
		_ = json.Unmarshal(e.Payload, &failure)
		return fmt.Sprintf("#%d %s", h.MessageID, describeError(&failure))
	}
	return strings.TrimSpace(fmt.Sprintf("#%d %.5s", h.MessageID, e.Payload))
}

func describeError(e *wire.Error) string {
	if e.MaybeRan {
		return e.Code + " (maybe ran)"
	}
	return e.Code
}
