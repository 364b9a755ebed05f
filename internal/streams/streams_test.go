package streams

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// The simulation in router/internal/simulation checks the stream rules under faults. These
// tests cover what it does not: windows of their real size, and ends that break the rules.

type unwatched struct{}

func (unwatched) Readable() {}
func (unwatched) Writable() {}
func (unwatched) Ended()    {}

// A link joins two tables. Each direction has a delay, and a rate with an endless queue before it.
type link struct {
	t                *testing.T
	now, delay       time.Duration
	bytesPerSecond   int
	caller, provider side
	longestWait      time.Duration // of a frame in a queue
}

type side struct {
	Table
	inbox     []arrival
	busyUntil time.Duration // of the direction that leads to it
}

type arrival struct {
	at    time.Duration
	frame wire.Frame
}

func newLink(t *testing.T, limits Limits, roundTrip time.Duration, bytesPerSecond int) *link {
	l := &link{t: t, delay: roundTrip / 2, bytesPerSecond: bytesPerSecond}
	for i, s := range []*side{&l.caller, &l.provider} {
		s.Init(limits)
		s.Attach(&wire.Welcome{Session: uint64(i + 1), MaxPayload: 1 << 20})
	}
	return l
}

// open returns the caller's and the provider's end of a new stream.
func (l *link) open() (caller, provider *Stream) {
	caller, payload, _ := l.caller.Open(0, 1, nil, false, unwatched{})
	provider, answer, _ := l.provider.Accept(wire.Header{Service: 1}, 1, payload, unwatched{})
	if err := caller.Accepted(l.now, answer); err != nil {
		l.t.Fatal(err)
	}
	return caller, provider
}

// step moves the clock on a little, and passes frames both ways.
func (l *link) step() {
	l.now += 100 * time.Microsecond
	for _, way := range [][2]*side{{&l.caller, &l.provider}, {&l.provider, &l.caller}} {
		from, to := way[0], way[1]
		from.Expire(l.now)
		for from.HasOutput() {
			for out := from.Output(nil, 1); len(out) > 0; {
				f, _ := wire.Split(out, wire.MaxOverhead)
				out = out[len(f):]
				l.longestWait = max(l.longestWait, to.busyUntil-l.now)
				to.busyUntil = max(to.busyUntil, l.now) + time.Duration(len(f))*time.Second/time.Duration(l.bytesPerSecond)
				to.inbox = append(to.inbox, arrival{to.busyUntil + l.delay, f})
			}
		}
		for len(to.inbox) > 0 && to.inbox[0].at <= l.now {
			if err := to.Receive(l.now, to.inbox[0].frame); err != nil {
				l.t.Fatal(err)
			}
			to.inbox = slices.Delete(to.inbox, 0, 1)
		}
	}
}

var scratch = make([]byte, 1<<20)

// pump writes and reads as much as it can for a time, and returns the bytes read.
func (l *link) pump(from, to *Stream, d time.Duration) (read int) {
	for end := l.now + d; l.now < end; l.step() {
		from.Write(scratch)
		read += to.Read(l.now, scratch)
	}
	return read
}

func TestAWindowFillsALinkAndKeepsItsQueueShort(t *testing.T) {
	for _, c := range []struct {
		roundTrip      time.Duration
		bytesPerSecond int
		maxWait        time.Duration
	}{
		{60 * time.Millisecond, 70e6, 40 * time.Millisecond},
		{time.Millisecond, 12.5e6, 12 * time.Millisecond},
		{20 * time.Millisecond, 12.5e6, 15 * time.Millisecond},
	} {
		l := newLink(t, Limits{}, c.roundTrip, c.bytesPerSecond)
		caller, provider := l.open()
		l.pump(caller, provider, 1500*time.Millisecond)
		l.longestWait = 0
		read := l.pump(caller, provider, time.Second)
		t.Logf("%+v: %d bytes in a second, and a wait of %v", c, read, l.longestWait)
		if read < c.bytesPerSecond*9/10 || l.longestWait > c.maxWait {
			t.Errorf("%+v: %d bytes in a second, and a wait of %v", c, read, l.longestWait)
		}
	}
}

func TestStreamsThatStopWithLargeWindowsStayInTheBudgetAndLeaveOthersMoving(t *testing.T) {
	const budget = 1 << 20
	l := newLink(t, Limits{Budget: budget}, 4*time.Millisecond, 1e9)
	var ends []*Stream
	for range 40 {
		caller, provider := l.open()
		if read := l.pump(caller, provider, 40*time.Millisecond); read < 4*wire.InitialWindow {
			t.Fatalf("stream %d carried %d bytes", len(ends)/2, read)
		}
		ends = append(ends, caller, provider)
	}
	if _, held := l.provider.Usage(); held > budget || held < budget/2 {
		t.Errorf("the receiver has set %d bytes aside", held)
	}
	for _, s := range ends {
		s.Close(nil)
	}
	for range 100 {
		l.step()
	}
	for _, s := range []*side{&l.caller, &l.provider} {
		if count, held := s.Usage(); count+held+s.Len() != 0 {
			t.Errorf("%d streams and %d bytes are left", count, held)
		}
	}
}

func TestAnEndThatBreaksTheRulesEndsOnlyItsStream(t *testing.T) {
	for want, segments := range map[string][]wire.Segment{
		"never sent":          {{Received: 1}},
		"than it was granted": {{Offset: wire.InitialWindow, Data: []byte("x")}},
		"beyond its FIN":      {{Fin: true}, {Data: []byte("x")}},
	} {
		l := newLink(t, Limits{}, 0, 1e9)
		caller, provider := l.open()
		otherCaller, otherProvider := l.open()
		for _, segment := range segments {
			segment.ID, segment.Op = caller.id.StreamID, wire.SegmentData
			l.provider.inbox = append(l.provider.inbox, arrival{0, wire.AppendSegment(nil, &segment)})
		}
		read := l.pump(otherCaller, otherProvider, time.Millisecond)
		if err := provider.Err(); err == nil || !strings.Contains(err.Message, want) || caller.Err() == nil || read == 0 {
			t.Errorf("%s: the ends have %v and %v, and another stream carried %d bytes", want, caller.Err(), err, read)
		}
	}
}

func TestAReasonThatDoesNotFitASegmentIsCut(t *testing.T) {
	l := newLink(t, Limits{}, 0, 1e9)
	caller, provider := l.open()
	provider.Close(&wire.Error{Code: "long", Message: strings.Repeat("\x00", wire.MaxSegment)})
	l.step()
	l.step()
	if err := caller.Err(); err == nil || err.Code != "long" || !strings.Contains(err.Message, " [...] ") {
		t.Errorf("got %.100v", err)
	}
}

// The input is a list of steps of five bytes: any segment from the other end, or something
// that the stream's own program does.
func FuzzNoSegmentMakesAStreamPassItsLimitsOrLeak(f *testing.F) {
	const initial, maxWindow = 16, 64
	f.Add([]byte{0, 0, 0, 16, 8, 4, 0, 0, 0, 8, 5, 0, 0, 0, 40, 0, 8, 16, 90, 8, 3, 0, 0, 0, 0, 9, 16, 0, 0, 0})
	f.Add([]byte{5, 0, 0, 0, 9, 6, 0, 0, 0, 0, 7, 0, 0, 0, 0, 16, 4, 3, 0, 2, 2, 0, 0, 0, 5})
	f.Fuzz(func(t *testing.T, steps []byte) {
		l := newLink(t, Limits{InitialWindow: initial, MaxWindow: maxWindow}, 0, 1e9)
		_, s := l.open()
		receive := func(segment wire.Segment) {
			segment.ID = s.id.StreamID
			if err := l.provider.Receive(l.now, wire.AppendSegment(nil, &segment)); err != nil {
				t.Fatal(err)
			}
		}
		for ; len(steps) >= 5; steps = steps[5:] {
			l.now += time.Millisecond
			action, data := steps[0]%8, make([]byte, steps[4])
			switch {
			case action < 4:
				receive(wire.Segment{
					Op: wire.SegmentData + wire.SegmentOp(action), Fin: steps[0]&8 != 0, Ask: steps[0]&16 != 0,
					Offset: int64(steps[1]), Received: int64(steps[2]), Limit: int64(steps[3]), Data: data,
				})
			case action == 4 && !s.closed:
				s.Read(l.now, data)
			case action == 5 && !s.closed && !s.fin:
				s.Write(data)
			case action == 6:
				s.CloseWrite()
			case action == 7:
				s.Close(nil)
			}
			l.provider.Output(nil, 1)
			if s.in.size > maxWindow || s.out.size > maxWindow {
				t.Fatalf("the stream holds %d bytes to read and %d to send", s.in.size, s.out.size)
			}
		}
		s.Close(nil)
		receive(wire.Segment{Op: wire.SegmentReset})
		if count, held := l.provider.Usage(); count != 0 || held != 0 || l.provider.Len() != 0 {
			t.Errorf("%d streams and %d bytes are left", count, held)
		}
	})
}
