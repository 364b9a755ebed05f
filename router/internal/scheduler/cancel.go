package scheduler

import "github.com/soe-router/soe/internal/wire"

// handleCancel takes a CANCEL. It ignores one for a call that no longer has its slot.
// One whose payload is wire.CodeDeadline says that the call has expired, and asks whether it may have run.
func (s *Session) handleCancel(b Batch, conn Conn, slot uint16, messageID uint32, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != conn {
		return
	}
	s.receipt.noteCancel()
	if int(slot) < len(s.slots) && s.slots[slot].messageID == messageID {
		s.endSlot(b, slot, nil, string(payload) == wire.CodeDeadline)
	}
}

// cancelSlot cancels the slot's call, unless it is over or the connection except
// was the last to send it. s.mu must be held, and no app's lock.
func (s *Session) cancelSlot(b Batch, slot uint16, except Conn) { s.endSlot(b, slot, except, false) }

// endSlot is cancelSlot, and answers the call with an error if its caller says that it has expired.
func (s *Session) endSlot(b Batch, slot uint16, except Conn, expired bool) {
	a := s.slots[slot].target
	if a == nil {
		s.releasePost(slot)
		return
	}
	a.mu.Lock()
	defer a.unlock(b)
	c := a.calls[wire.CallID{Caller: s.id, Slot: slot, MessageID: s.slots[slot].messageID}]
	if c == nil || c.abandoned || c.conn == except {
		return
	}
	switch {
	case c.instance != nil:
		sendCancel(b, c, c.instance)
	case c.broadcasting():
		a.cancelLegs(b, c)
	case c.doubt != nil:
		for _, in := range a.possibleHolders(c) {
			sendCancel(b, c, in) // any of them may be running it
		}
	}
	switch {
	case expired:
		a.fail(b, c, a.deadlineError(c))
	case c.nearDeadline(b.Now()): // a caller without wire.FeatureExpiry does not say why it gives up
		a.giveUp(b, c, a.deadlineError(c))
	default:
		a.giveUp(b, c, errCallerGaveUp)
	}
}

var (
	errCallerGaveUp = wire.Errorf(wire.CodeCanceled, "the caller gave the call up, or its session ended")
	errWithdrawn    = wire.Errorf(wire.CodeCanceled, "the mailbox took the message back")
)

// giveUp ends a call whose caller wants no answer.
func (a *app) giveUp(b Batch, c *call, why *wire.Error) {
	a.recordFailure(b, c, why)
	a.abandon(c, why.Code)
}

// sendCancel tells an instance to stop running the call, if it is connected.
func sendCancel(b Batch, c *call, in *instance) {
	if in.conn != nil {
		b.Send(in.conn, c.cancellation(b, in.sn))
	}
}

// cancellation returns the call's CANCEL for the instance with the number.
func (c *call) cancellation(b Batch, sn uint8) wire.Frame {
	h := c.header
	h.Kind, h.Flags, h.ToSn = wire.KindCancel, 0, sn
	return wire.AppendCall(nil, h, &wire.Envelope{Stamp: c.stamp(b)})
}
