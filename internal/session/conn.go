package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// These are the session's own reasons to drop a connection.
var (
	errSilent     = errors.New("the connection went silent")
	errDeadLink   = errors.New("the connection went silent, and a new one reached the same leader")
	errSuperseded = errors.New("a newer leader was found")
	errClosed     = errors.New(CodeClosed)
)

// A conn is a connection from its LOGIN_REQ on. The session's lock guards its
// fields. Only run reads from it, and only whoever has set writing writes to it.
type conn struct {
	*transport.Conn
	lifetime context.Context // the session's, for background searches

	loggedIn    bool
	loginWindow int // the window that the login stated
	maxLength   int // of a frame; 0 until the login is answered

	err         error           // why it was dropped, or nil
	shed        bool            // the node has ended it to even out the load
	replacement *transport.Conn // the connection that it was dropped for, if any

	controlOut []byte // control frames that wait to be written
	lastID     uint32 // the MessageId of the last control request
	requests   map[uint32]*pendingRequest
	lookups    map[lookup]*pendingRequest // the requests that are shared
	watches    int                        // how many of those are WATCHes

	writing bool // a goroutine has the right to write
	busy    bool // the last read brought several frames

	liveness
}

// queueRequest queues a control request, and returns its MessageId.
func (cn *conn) queueRequest(op int16, body any) uint32 {
	cn.lastID++
	cn.controlOut = wire.AppendControl(cn.controlOut, wire.KindRequest, op, cn.lastID, body)
	return cn.lastID
}

// drop ends a connection. No later frame from it is taken and none is given to
// it, because a client uses one connection at a time (failover rule 1).
func (s *Session) drop(cn *conn, why error) {
	if cn.err != nil {
		return
	}
	cn.err = why
	cn.Close()
	cn.stopSearch()
	s.conn = nil
	s.tables.Detach()
	s.addresses.RecordFailure(cn.Address, why)
	for _, r := range cn.requests {
		r.err = errorf(wire.CodeOutcomeUnknown, "the connection ended before the answer came: %v", why)
		r.err.MaybeRan, r.dropped = true, true
		close(r.done)
	}
	if s.status.State != Refused {
		s.setState(Reconnecting, why)
	}
}

// read handles frames until the connection is dropped.
func (s *Session) read(cn *conn) {
	s.lock()
	for cn.err == nil {
		if err := s.handleFrames(cn); err != nil {
			s.drop(cn, errorf(wire.CodeProtocol, "from %s: %w", cn.Address, err))
		}
		if cn.err != nil {
			break
		}
		now := s.now
		cn.SetQuiet(s.oneAtATime(cn) && s.tables.Streams.Len() == 0)
		s.unlock()
		err := cn.Fill(now)
		s.lock()
		if err != nil {
			s.drop(cn, err)
		} else if cn.err == nil {
			s.noteRead(cn)
		}
	}
	s.unlock()
}

// handleFrames takes all the whole frames that have been read. No handler
// starts meanwhile, so a call whose CANCEL came with it never runs. An error
// means that the router broke the protocol.
func (s *Session) handleFrames(cn *conn) error {
	for n := 0; cn.err == nil; n++ {
		f, err := cn.NextFrame(max(cn.maxLength, wire.MaxOverhead))
		if f == nil {
			cn.busy = n > 1
			s.notePartialFrame(cn, cn.loggedIn && cn.HasPartialFrame())
			if s.tables.Caller.Len()+s.tables.Provider.Len() > 0 {
				cn.expectBytes(s.now)
			}
			return err
		}
		if err := s.tables.Receive(s.now, f); err != nil {
			return err
		}
		if h := f.Header(); h.IsControl() || h.Kind == wire.KindNotice {
			if err := s.handleControl(cn, h, f); err != nil {
				return fmt.Errorf("control frame %d: %w", h.Service, err)
			}
		} else {
			s.noteCallFrame(cn, h.Kind)
		}
	}
	return nil
}

// handleControl takes a control frame or an event. The answer to request n has the ServiceId n-1.
func (s *Session) handleControl(cn *conn, h wire.Header, f wire.Frame) error {
	switch {
	case h.Service == wire.OpGoAway:
		return s.handleGoAway(cn, f)
	case h.Service == wire.OpLeader && h.Kind == wire.KindNotice && cn.loggedIn:
		return s.handleLeaderChange(cn, f)
	case h.Service == wire.OpRenew && h.Kind == wire.KindNotice:
		return s.handleRotation(f)
	case h.Kind == wire.KindNotice:
		if s.cfg.OnEvent != nil && h.Service > 0 && len(s.callbacks) < maxCallbacks {
			body := bytes.Clone(f.Body())
			s.queueCallback(func() { s.cfg.OnEvent(h.Service, body) })
		}
	case h.Kind == wire.KindRequest:
		if h.Service != wire.OpProbe { // the call tables answer that
			cn.controlOut = wire.AppendControl(cn.controlOut, wire.KindError, h.Service-1, h.MessageID,
				wire.Errorf(wire.CodeUnsupported, "this client does not know request %d", h.Service))
		}
	case h.Service == wire.OpLogin-1 && !cn.loggedIn:
		return s.handleLoginReply(cn, f)
	case h.Service == wire.OpLogout-1 && (s.closed || s.leaving && h.Kind == wire.KindResponse):
		s.markClosed()
		s.drop(cn, errClosed)
	case h.Service == wire.OpHeartbeat-1:
		return s.handleHeartbeatReply(cn, h.MessageID, f)
	default:
		return s.handleReply(cn, h, f)
	}
	return nil
}

func (s *Session) handleGoAway(cn *conn, f wire.Frame) error {
	var away wire.GoAway
	if err := f.Decode(&away); err != nil {
		return err
	}
	if len(away.Placement) > 0 {
		cn.shed = true
		s.addresses.RecordPlacement(away.Placement)
	}
	if away.Code != wire.CodeNoLeader {
		s.handleRejection(&codedError{Code: away.Code, Message: away.Message})
		return nil
	}
	// A leader that has lost its quorum goes on routing, so the connection stays
	// in use while the client looks for a higher term (failover rule 9).
	s.handleNoLeader(away.Members)
	cn.leaderless = true
	s.searchInBackground(cn)
	return nil
}

// handleLeaderChange takes the notice that the node which holds the connection has resumed
// the session at a leader. The call tables have had it already, and that node resends the calls.
func (s *Session) handleLeaderChange(cn *conn, f wire.Frame) error {
	var change wire.LeaderChange
	if err := f.Decode(&change); err != nil {
		return err
	}
	cn.leaderless = false
	cn.stopSearch()
	s.resumedAt, s.members = s.now, nil
	s.status.Leader, s.status.Term, s.status.Via = change.Node, change.Term, change.Via
	s.setState(Connected, nil)
	return nil
}
