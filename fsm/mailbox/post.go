package mailbox

import (
	"math"
	"slices"
)

// post stores a message if it fits. A resend of the last post on a slot changes
// nothing, and gets the status of the first copy.
func (a *applier) post(op operation) (PostStatus, error) {
	session := op.seq
	from := a.Senders[session]
	if from == nil {
		if !a.registry.HasSession(session) {
			return NoSession, nil
		}
		from = new(sender)
		a.Senders[session] = from
	}
	slot, messageID := int(uint16(op.arg>>32)), uint32(op.arg)
	for len(from.Slots) <= slot {
		from.Slots = append(from.Slots, 0)
	}
	if last := from.Slots[slot]; op.arg&flagRetry != 0 && last != 0 && uint32(last>>8) == messageID {
		return PostStatus(last), nil
	}
	if !a.registry.HasApp(op.queue.App()) {
		return NoApp, nil
	}
	if a.registry.IsRetired(op.queue) {
		return NoService, nil
	}

	b := a.ensureBox(op.queue.App())
	m, _ := record(op.data).parse() // validate has parsed it
	status, err := a.checkRoom(b, &m)
	if err != nil {
		return 0, err
	}
	chainRefused := op.arg&flagChained != 0 && from.Refused
	if chainRefused && status == Stored {
		status = Full
	}
	a.senderSum -= from.slotDigest(session, slot) + from.refusedDigest(session)
	from.Slots[slot], from.Refused = uint64(messageID)<<8|uint64(status), chainRefused || status == Full || status == OverShare
	a.senderSum += from.slotDigest(session, slot) + from.refusedDigest(session)
	if status != Stored {
		b.Refused++
		return status, nil
	}
	b.Posted++
	m.ID, m.Posted = b.Posted, a.now
	return Stored, a.enqueue(b, op.queue, &m)
}

// checkRoom returns Stored if a new message is within every limit.
func (a *applier) checkRoom(b *box, m *Message) (PostStatus, error) {
	spaces := append(make([]space, 0, 3), b.space())
	if a.TotalLimit > 0 {
		spaces = append(spaces, space{Limits{Messages: math.MaxInt64, Bytes: a.TotalLimit}, 0, a.totalBytes, MessageOverhead})
	}
	if name := string(m.Endpoint); name != "" {
		own, err := b.ensureEndpoints().backlog(a.reader, backlogKey(name))
		if err != nil {
			return 0, err
		}
		spaces = append(spaces, space{b.endpointLimits(name), own.messages(), own.bytes, 0})
	}
	return a.checkSpaces(b, m, spaces...)
}

// checkSpaces returns Stored if a message that is to join b has room in each space.
func (a *applier) checkSpaces(b *box, m *Message, spaces ...space) (PostStatus, error) {
	size, byEndpoint := int64(m.Size()), len(m.FromEndpoint) > 0
	switch {
	case slices.ContainsFunc(spaces, func(s space) bool { return size > s.largest(byEndpoint) }):
		return TooLarge, nil
	case slices.ContainsFunc(spaces, func(s space) bool { return !s.hasRoom(size) }):
		return Full, nil
	case !byEndpoint:
		return Stored, nil
	}
	for _, s := range spaces {
		if s.half().hasRoom(size) {
			continue
		}
		posted, err := b.ensureEndpoints().backlog(a.reader, posterKey(m))
		if err != nil || !s.share(posted).hasRoom(size) {
			return OverShare, err
		}
	}
	return Stored, nil
}

// A space is a pair of limits with what counts against them: a mailbox, an endpoint's part
// of it, or all mailboxes together.
//
// Endpoints are not trusted as apps are. One may post as it likes until a space is half
// full. From then on it may have only a share of that space's limits in the mailbox.
type space struct {
	limits          Limits
	messages, bytes int64
	overhead        int64 // what a message counts beside its size
}

// posterShares is how many such shares a limit has. It is part of the format.
const posterShares = 256

func (b *box) space() space { return space{b.Limits, b.Messages, b.Bytes, 0} }

func (s space) hasRoom(size int64) bool {
	return s.messages < s.limits.Messages && s.bytes+size+s.overhead <= s.limits.Bytes
}

// largest returns the size of the largest message that the space takes when it is empty.
func (s space) largest(byEndpoint bool) int64 {
	if byEndpoint {
		s = s.half()
	}
	return s.limits.Bytes - s.overhead
}

func (s space) half() space {
	s.limits = s.limits.divide(2)
	return s
}

// share returns the part of the space for an endpoint that has posted so much.
func (s space) share(posted backlog) space {
	return space{s.limits.divide(posterShares), posted.messages(), posted.bytes + posted.messages()*s.overhead, s.overhead}
}

// divide returns the nth part of the limits of messages and bytes, and at least one message.
func (l Limits) divide(n int64) Limits {
	return Limits{Messages: max(l.Messages/n, 1), Bytes: l.Bytes / n}
}
