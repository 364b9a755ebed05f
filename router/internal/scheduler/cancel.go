package scheduler

import "github.com/soe-router/soe/internal/wire"

// handleCancel takes a CANCEL. It ignores one for a call that no longer has its slot.
func (s *Session) handleCancel(b Batch, conn Conn, slot uint16, messageID uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != conn {
		return
	}
	s.receipt.noteCancel()
	if int(slot) < len(s.slots) && s.slots[slot].messageID == messageID {
		s.cancelSlot(b, slot, nil)
	}
}

// cancelSlot cancels the slot's call, unless it is over or the connection except
// was the last to send it. s.mu must be held, and no app's lock.
func (s *Session) cancelSlot(b Batch, slot uint16, except Conn) {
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
	a.abandon(c, wire.CodeCanceled)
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
