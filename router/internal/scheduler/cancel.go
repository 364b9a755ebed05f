package scheduler

import "github.com/soe-router/soe/internal/wire"

func (s *Session) cancel(t Batch, link Conn, slot uint16, messageID uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.link == link && int(slot) < len(s.slots) && s.slots[slot].messageID == messageID {
		s.cancelSlot(t, slot, nil)
	}
}

// cancelSlot cancels the slot's call, if it has one that spare did not send.
func (s *Session) cancelSlot(t Batch, slot uint16, spare Conn) {
	a := s.slots[slot].target
	if a == nil {
		s.releasePost(slot)
		return
	}
	a.mu.Lock()
	defer a.unlock(t)
	c := a.calls[wire.CallID{Caller: s.id, Slot: slot, MessageID: s.slots[slot].messageID}]
	if c == nil || c.abandoned || c.link == spare {
		return
	}
	if c.instance != nil {
		sendCancel(t, c, c.instance)
	} else if c.doubt != nil {
		for _, in := range a.instances {
			sendCancel(t, c, in) // any of them may be running it
		}
	}
	a.giveUp(c, wire.CodeCanceled)
}

func sendCancel(t Batch, c *call, in *instance) {
	if in.link == nil {
		return
	}
	h := c.header
	h.Kind, h.Flags, h.ToSn = wire.KindCancel, 0, in.sn
	t.Send(in.link, wire.AppendCall(nil, h, &wire.Envelope{Stamp: c.stamp(t)}))
}

func (c *call) stamp(t Batch) wire.Stamp {
	return wire.Stamp{Caller: c.id.Caller, Slot: c.id.Slot, Epoch: c.epoch, Timeout: wire.Millis(c.deadline - t.Now())}
}
