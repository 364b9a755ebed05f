package trunk

import (
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// A recorder is a Leader whose clients count what happens to them. A NOTICE makes one panic.
type recorder struct {
	opened, frames int
	reasons        []CloseReason
}

func (r *recorder) Open(*socket.Batch, *Channel, Opening) Client { r.opened++; return r }
func (r *recorder) Reattach(*socket.Batch, *Channel, []byte) Client {
	r.opened++
	return r
}
func (r *recorder) Closed(err error)             { r.reasons = append(r.reasons, ReasonFor(err)) }
func (*recorder) Malformed(*socket.Batch, error) {}
func (*recorder) NoteHeartbeat(time.Time)        {}

func (r *recorder) Process(_ *socket.Batch, f []byte) {
	if wire.Frame(f).Header().Kind == wire.KindNotice {
		panic("on purpose")
	}
	r.frames++
}

func encode(kind Kind, channel uint32, body []byte) []byte {
	m := binary.BigEndian.AppendUint32(nil, uint32(headerSize-4+len(body)))
	return append(binary.BigEndian.AppendUint32(append(m, byte(kind)), channel), body...)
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
	s, err := host.Serve(far, leader, 1<<20)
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
	if r.frames != 1 || !slices.Equal(r.reasons, []CloseReason{ReasonBroken, ReasonTrunkLost}) {
		t.Errorf("got %+v", r)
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

func FuzzEveryChannelThatOpensIsClosedOnce(f *testing.F) {
	f.Add(slices.Concat(encode(KindOpen, 1, []byte("{}")), encode(KindFrame, 1, request), encode(KindCredit, 1, []byte{0, 0, 1, 0})))
	f.Add(slices.Concat(encode(KindReattach, 1, nil), encode(KindHeard, 0, Channels(nil).Add(1)), encode(KindReattach, 1, nil)))
	f.Add(encode(KindFanOut, 1, append(Channels(nil).Add(1), request...)))
	f.Fuzz(func(t *testing.T, input []byte) {
		var r recorder
		s, edge := serve(t, &r)
		_, _ = edge.Write(input)
		_ = edge.Close()
		<-s.Done()
		if len(r.reasons) != r.opened || s.Channels() != 0 {
			t.Errorf("got %+v, and %d channels are left", r, s.Channels())
		}
		if len(input) >= headerSize {
			m := Message{Channel: binary.BigEndian.Uint32(input[5:]), Body: input[headerSize:]}
			if channels, frame, err := m.FanOut(); err == nil && len(channels)+len(frame) != len(m.Body) {
				t.Errorf("%x has the channels %x and the frame %x", m.Body, channels, frame)
			}
		}
	})
}
