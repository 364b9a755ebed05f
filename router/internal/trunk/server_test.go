package trunk

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// A recorder is a Leader whose clients count what happens to them. A NOTICE makes one panic.
type recorder struct {
	opened, frames int
	last           *Channel // the latest to be reattached
	// stall, if set, holds up each ticket and each Closed until it is closed.
	stall chan struct{}

	mu      sync.Mutex // guards reasons
	reasons []CloseReason
}

func (r *recorder) wait() {
	if r.stall != nil {
		<-r.stall
	}
}

func (r *recorder) Open(*socket.Batch, *Channel, Opening) Client { r.opened++; return r }
func (r *recorder) Reattach(_ *socket.Batch, ch *Channel, _ []byte) Client {
	r.wait()
	r.opened, r.last = r.opened+1, ch
	return r
}

func (r *recorder) Closed(err error) {
	r.wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reasons = append(r.reasons, ReasonFor(err))
}

func (*recorder) Malformed(*socket.Batch, error) {}
func (*recorder) NoteHeartbeat(time.Time)        {}

func (r *recorder) Process(_ *socket.Batch, f []byte) {
	if wire.Frame(f).Header().Kind == wire.KindNotice {
		panic("on purpose")
	}
	r.frames++
}

func encode(kind Kind, channel uint32, body []byte) []byte {
	return append(appendHeader(nil, kind, channel, len(body)), body...)
}

var (
	request = wire.AppendControl(nil, wire.KindRequest, wire.OpReload, 1, nil)
	notice  = wire.AppendControl(nil, wire.KindNotice, wire.OpHello, 0, nil)
)

// serve returns the leader's end of a trunk, and a connection on which to play the edge.
func serve(t *testing.T, leader Leader) (*Server, net.Conn) {
	host, err := NewHost(slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(host.Close)
	edge, far := net.Pipe()
	s, err := host.Serve(far, leader, 1<<20, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _, _ = io.Copy(io.Discard, edge) }()
	return s, edge
}

func TestAPanicOrAnUnknownKindSparesTheOtherChannels(t *testing.T) {
	var r recorder
	s, edge := serve(t, &r)
	_, _ = edge.Write(slices.Concat(
		encode(KindReattach, 1, nil), encode(KindReattach, 2, nil), encode(200, 2, []byte("from a later release")),
		encode(KindFrame, 1, notice), encode(KindFrame, 1, request), encode(KindFrame, 2, request), encode(KindClose, 1, []byte("closed"))))
	_ = edge.Close()
	<-s.Done()
	slices.Sort(r.reasons)
	if r.frames != 1 || !slices.Equal(r.reasons, []CloseReason{ReasonBroken, ReasonTrunkLost}) {
		t.Errorf("got %+v", &r)
	}
}

func TestASilentTrunkEndsAfterThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := serve(t, new(recorder))
		for ticks := range silentPings + 1 {
			synctest.Wait()
			select {
			case <-s.Done():
				t.Fatalf("it ended after %d ticks", ticks)
			default:
			}
			s.Tick()
		}
		<-s.Done()
		if !errors.Is(s.Err(), errSilent) {
			t.Errorf("it ended with %v", s.Err())
		}
	})
}

func TestWhatWaitedThroughAFreezeIsNotTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r recorder
		s, edge := serve(t, &r)
		_, _ = edge.Write(encode(KindReattach, 1, nil))
		for _, pause := range []time.Duration{3 * time.Second, 3 * time.Second, 4 * time.Second} {
			time.Sleep(pause)
			_, _ = edge.Write(encode(KindFrame, 1, request))
		}
		<-s.Done()
		if r.frames != 2 || !errors.Is(s.Err(), errStale) {
			t.Errorf("it took %d frames, and ended with %v", r.frames, s.Err())
		}
	})
}

func TestALeaderDoesNotBlameTheEdgeForItsOwnStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := recorder{stall: make(chan struct{})}
		s, edge := serve(t, &r)
		_, _ = edge.Write(encode(KindReattach, 1, nil))
		for range 2 * silentPings {
			time.Sleep(PingInterval)
			s.Tick()
		}
		stalled := s.Stalled()
		close(r.stall)
		_, _ = edge.Write(encode(KindFrame, 1, request))
		synctest.Wait()
		if r.frames != 1 || !stalled || s.Stalled() {
			t.Errorf("it took %d frames; it was stalled: %v, and still is: %v", r.frames, stalled, s.Stalled())
		}
	})
}

func TestAChannelThatIsSlowToCloseHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := recorder{stall: make(chan struct{})}
		defer close(r.stall)
		_, edge := serve(t, &r)
		_, _ = edge.Write(slices.Concat(
			encode(KindOpen, 1, []byte("{}")), encode(KindOpen, 2, []byte("{}")), encode(KindClose, 1, nil), encode(KindFrame, 2, request)))
		synctest.Wait()
		if r.frames != 1 {
			t.Error("the frame waits")
		}
	})
}

func TestAFullTrunkTakesOnlySmallFramesForChannelsWithoutABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, _ := NewHost(slog.New(slog.DiscardHandler))
		defer host.Close()
		edge, far := net.Pipe() // which reads nothing
		defer edge.Close()
		var r recorder
		s, _ := host.Serve(far, &r, 1<<30, 1<<20)
		for id, c := range []struct {
			size int
			want error
		}{{1 << 20, nil}, {1 << 20, socket.ErrSlow}, {100, nil}} {
			_, _ = edge.Write(encode(KindReattach, uint32(id), nil))
			synctest.Wait()
			if err := r.last.Send(nil, make([]byte, c.size)); !errors.Is(err, c.want) {
				t.Errorf("%d bytes, with %d in the trunk: %v", c.size, s.Backlog(), err)
			}
		}
	})
}

func FuzzEveryChannelThatOpensIsClosedOnce(f *testing.F) {
	f.Add(slices.Concat(encode(KindOpen, 1, []byte("{}")), encode(KindFrame, 1, request), encode(KindCredit, 1, []byte{0, 0, 1, 0})))
	f.Add(slices.Concat(encode(KindReattach, 1, nil), encode(KindHeard, 0, HeardBody(Load{}, Channels(nil).Add(1))), encode(KindReattach, 1, nil)))
	f.Add(encode(KindFanOut, 0, append(Channels(nil).Add(1).Add(1), request...)))
	f.Fuzz(func(t *testing.T, input []byte) {
		var r recorder
		s, edge := serve(t, &r)
		_, _ = edge.Write(input)
		_ = edge.Close()
		<-s.Done()
		if len(r.reasons) != r.opened || s.Channels() != 0 {
			t.Errorf("got %+v, and %d channels are left", &r, s.Channels())
		}
		if len(input) >= headerSize {
			m := Message{Body: input[headerSize:]}
			if channels, frame, err := m.FanOut(); err == nil && 4+len(channels)+len(frame) != len(m.Body) {
				t.Errorf("%x has the channels %x and the frame %x", m.Body, channels, frame)
			}
		}
	})
}
