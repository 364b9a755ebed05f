package session

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// maxQueuedNotices bounds the bytes of control frames behind which a notice of an unsent
// call is still queued, so that a connection which takes nothing cannot make them pile up.
const maxQueuedNotices = 4 << 20

// failUnsent reports a call that has failed before it was sent, and returns a copy of err with its id.
func (s *Session) failUnsent(p *pendingCall, err *codedError) *codedError {
	s.reportUnsent(p, err)
	identified := *err
	identified.CallID = p.call.ID().String()
	return &identified
}

// reportUnsent gives such a call an id, and tells the leader of it, which would otherwise not count it.
func (s *Session) reportUnsent(p *pendingCall, err *codedError) {
	call := &p.call
	s.tables.Caller.Identify(call)
	notice := wire.UnsentCall{
		MessageID: call.ID().MessageID, App: p.to.app, Endpoint: p.to.endpoint, Service: p.to.service,
		Code: err.Code, Message: err.Message, Bytes: len(call.Payload), Traceparent: call.Headers.Traceparent(),
	}
	// The message of these two may be a context's cause, which is the program's own text and
	// can quote a payload.
	switch err.Code {
	case wire.CodeDeadline:
		notice.Message = "the deadline came before the call could be sent"
		notice.WaitedMS = uint32((s.now - p.began) / time.Millisecond)
	case wire.CodeCanceled:
		notice.Message = "the caller gave the call up before it was sent"
	}
	switch {
	case p.opening != nil:
		notice.Kind = wire.CallStream
	case call.Flags&wire.FlagDurable != 0:
		notice.Kind = wire.CallPost
	case p.to.endpoint != "" && call.Sn == wire.EveryLogin:
		notice.Kind = wire.CallBroadcast
	}
	if !p.reachesNobody(err) {
		s.queueUnsent(notice)
	}
}

// queueUnsent sends a notice if there is a connection. It starts the writer itself, because
// it may run in unlock after that has looked for output.
func (s *Session) queueUnsent(notice wire.UnsentCall) {
	cn := s.conn
	if !s.tables.Attached() || len(cn.controlOut) > maxQueuedNotices {
		return
	}
	notice.Clip()
	cn.controlOut = wire.AppendControl(cn.controlOut, wire.KindNotice, wire.OpUnsent, 0, notice)
	if !cn.writing {
		cn.writing = true
		s.startWrite(cn, nil)
	}
}
