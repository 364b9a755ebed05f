package mailbox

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
	from.Slots[slot], from.Refused = uint64(messageID)<<8|uint64(status), chainRefused || status == Full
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
	size := int64(m.Size())
	tooLarge := size > b.Limits.Bytes || a.overTotal(0, size)
	full := !b.Limits.haveRoom(b.Messages, b.Bytes+size) || a.overTotal(a.totalBytes, size)
	if name := string(m.Endpoint); name != "" {
		own, err := b.ensureEndpoints().backlog(a.reader, name)
		if err != nil {
			return 0, err
		}
		limits := b.endpointLimits(name)
		tooLarge = tooLarge || size > limits.Bytes
		full = full || !limits.haveRoom(own.messages(), own.bytes+size)
	}
	switch {
	case tooLarge:
		return TooLarge, nil
	case full:
		return Full, nil
	}
	return Stored, nil
}

// haveRoom reports whether one more message may join so many others, if all of them then have so many bytes.
func (l Limits) haveRoom(others, bytes int64) bool { return others < l.Messages && bytes <= l.Bytes }
