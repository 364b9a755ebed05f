package proxy

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A Frame is one entry of a link's log.
type Frame struct {
	wire.Header
	// Envelope is set for the frames of a call, and Segment for those of a stream.
	Envelope wire.Envelope
	Segment  wire.Segment
	Raw      wire.Frame

	// Seq is its place in the log, and Conn the number of its connection. Both start at 1.
	Seq, Conn  int
	At         time.Time
	FromClient bool
	// Dropped and Injected say what the proxy has done.
	Dropped, Injected bool
}

// parse reads a frame's header and body.
func parse(raw wire.Frame) (f Frame, err error) {
	f.Header, f.Raw = raw.Header(), raw
	switch {
	case f.IsControl() || f.Kind == wire.KindNotice:
	case f.Kind == wire.KindStream:
		f.Segment, err = raw.Segment()
	default:
		f.Envelope, err = raw.Envelope()
	}
	return f, err
}

// Body returns the JSON body of a control frame, or the zero T if it has another.
func Body[T any](f Frame) (body T) {
	_ = f.Raw.Decode(&body) // a check of the fields then fails
	return body
}

var (
	kindNames    = [...]string{1: "REQUEST", "RESPONSE", "ERROR", "CANCEL", "NOTICE", "OPEN", "STREAM"}
	segmentNames = [...]string{1: "DATA", "CLOSE", "RESET", "REPLAY"}
	controlNames = map[int16]string{
		wire.OpHello: "LOGIN_HELLO", wire.OpLogin: "LOGIN", wire.OpLogout: "LOGOUT", wire.OpReload: "RELOAD",
		wire.OpHeartbeat: "HEARTBEAT", wire.OpWindow: "WINDOW", wire.OpProbe: "PROBE", wire.OpGoAway: "GOAWAY",
		wire.OpLeader: "LEADER", wire.OpRenew: "RENEW", wire.OpPresence: "PRESENCE", wire.OpWatch: "WATCH", wire.OpUnsent: "UNSENT",
	}
)

// String describes the frame in one line, in the words of docs/protocol.md.
func (f Frame) String() string {
	direction := "to client  "
	if f.FromClient {
		direction = "from client"
	}
	return fmt.Sprintf("%s conn %d %s %s%s%s", f.At.Format("15:04:05.000"), f.Conn, direction,
		textIf(f.Injected, "(injected) "), textIf(f.Dropped, "(dropped) "), f.content())
}

func (f Frame) content() string {
	switch s, e := f.Segment, f.Envelope; {
	case f.Kind == wire.KindStream:
		return fmt.Sprintf("%s%s%s stream=%d offset=%d received=%d limit=%d size=%d %.60q", segmentNames[s.Op],
			textIf(s.Fin, " FIN"), textIf(s.Ask, " ASK"), s.ID.Number, s.Offset, s.Received, s.Limit, len(s.Data), s.Data)
	case f.IsControl() || f.Kind == wire.KindNotice:
		request := f.Service
		if f.Kind == wire.KindResponse || f.Kind == wire.KindError {
			request++
		}
		body := strings.ReplaceAll(fmt.Sprintf("%+.160q", f.Raw.Body()), `\"`, `'`)
		return fmt.Sprintf("%s %s id=%d %s", cmp.Or(controlNames[request], fmt.Sprint(f.Service)), kindNames[f.Kind], f.MessageID, body)
	default:
		return fmt.Sprintf("%s%s id=%d slot=%d epoch=%d timeout=%d key=%q %.120q", kindNames[f.Kind],
			textIf(f.Flags&wire.FlagRetry != 0, " RETRY"), f.MessageID, e.Slot, e.Epoch, e.Timeout, e.Key, e.Payload)
	}
}

func textIf(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
