package mailbox

// A Registry is the rest of the replicated state, as of the command being applied.
type Registry interface {
	HasApp(id uint16) bool
	HasSession(id uint64) bool
}

// A PostStatus is what became of a post.
type PostStatus uint8

// The verdicts. Only Stored, Full and TooLarge are remembered for a resend.
const (
	Stored PostStatus = 1 + iota
	Full
	NoApp
	NoSession
	TooLarge // for the mailbox even when it is empty
)

// An Outcome is what a command did.
type Outcome struct {
	// Posts has one for each post, in order.
	Posts []PostStatus
	// Events has one for each Op, in order.
	Events []Event
	// Grown has the queues of services that gained messages. It may repeat them.
	Grown []QueueID
}

// An Event is the state of a message after an Op.
type Event struct {
	Queue QueueID
	Seq   uint64
	// Found says that the message was in the queue before, and Gone that it is not now.
	Found, Gone bool
	Lease       Lease
}

// Apply runs the command of the log entry with this index. now is the leader's
// clock in Unix milliseconds. After an error the node must apply no later entry.
func (s *State) Apply(index uint64, now int64, command []byte, registry Registry) (Outcome, error) {
	for rest := command; len(rest) > 0; {
		var err error
		if _, rest, err = cut(rest); err != nil {
			return Outcome{}, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if index <= s.tables.Index || s.broken != nil {
		return Outcome{}, s.broken
	}
	s.tables.Index = index
	a := applier{State: s, now: now, registry: registry}
	// Half a command must never reach the file.
	s.broken = s.read(func(r *reader) (err error) {
		a.reader = r
		for rest := command; len(rest) > 0 && err == nil; {
			var op operation
			op, rest, _ = cut(rest)
			err = a.run(op)
		}
		return err
	})
	s.noteWeight()
	return a.out, s.broken
}

// Forget drops what belongs to sessions and apps that the entry with this index has ended.
func (s *State) Forget(index uint64, sessions []uint64, apps []uint16) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if index <= s.tables.Index {
		return
	}
	for _, id := range sessions {
		if s.Senders[id] != nil {
			delete(s.Senders, id)
			s.tables.Index = index
		}
	}
	for _, id := range apps {
		if b := s.Boxes[id]; b != nil {
			delete(s.Boxes, id)
			s.tables.Index = index
			for _, q := range b.Queues {
				s.dropped = append(s.dropped, q.bucket)
			}
		}
	}
	s.noteWeight()
}

// An applier is one command being applied.
type applier struct {
	*State
	reader   *reader
	registry Registry
	now      int64
	out      Outcome
}

func (a *applier) run(op operation) error {
	switch op.kind {
	case kindPost:
		a.out.Posts = append(a.out.Posts, a.post(op))
	case kindLimits:
		if a.registry.HasApp(op.queue.App()) {
			a.box(op.queue.App()).Limits.set(parseLimits(op.data))
		}
	default:
		event := Event{Queue: op.queue, Seq: op.seq, Gone: true}
		if b, q := a.find(op.queue); q != nil {
			if r := a.reader.get(q, op.seq); r != nil {
				if err := a.change(b, q, r, op, &event); err != nil {
					return err
				}
			}
		}
		a.out.Events = append(a.out.Events, event)
	}
	return nil
}

func (a *applier) post(op operation) PostStatus {
	from := a.Senders[op.seq]
	if from == nil {
		if !a.registry.HasSession(op.seq) {
			return NoSession
		}
		from = new(sender)
		a.Senders[op.seq] = from
	}
	slot, id := int(uint16(op.arg>>32)), uint32(op.arg)
	for len(from.Slots) <= slot {
		from.Slots = append(from.Slots, 0)
	}
	if last := from.Slots[slot]; op.arg&flagRetry != 0 && last != 0 && uint32(last>>8) == id {
		return PostStatus(last)
	}
	if !a.registry.HasApp(op.queue.App()) {
		return NoApp
	}

	b, verdict := a.box(op.queue.App()), Stored
	size, blocked := int64(len(op.data)), op.arg&flagChained != 0 && from.Refused
	switch {
	case size > b.Limits.Bytes:
		verdict = TooLarge
		b.Refused++
	case blocked || b.Messages >= b.Limits.Messages || b.Bytes+size > b.Limits.Bytes:
		verdict, blocked = Full, true
		b.Refused++
	default:
		b.Posted++
		m, _ := record(op.data).message()
		m.ID, m.Posted = b.Posted, a.now
		a.enqueue(b, op.queue, &m)
	}
	from.Slots[slot], from.Refused = uint64(id)<<8|uint64(verdict), blocked
	return verdict
}

func (a *applier) change(b *box, q *queue, r record, op operation, event *Event) error {
	event.Found = true
	lease, leased := q.Leases[op.seq]
	if op.kind == KindFail || op.kind == KindGiveUp {
		b.Failures++
		lease.Failures++
	}
	switch op.kind {
	case KindLease, KindFail, KindDefer:
		if op.kind != KindLease {
			lease.Due = a.now + int64(op.arg)
		} else if !leased {
			lease.Slot = uint16(op.arg)
		}
		q.LastMessageID++
		lease.MessageID = q.LastMessageID
		q.Leases[op.seq], event.Lease, event.Gone = lease, lease, false
		return nil
	case KindDone:
		b.Delivered++
	case KindGiveUp, KindPark, KindRequeue:
		m, err := r.checked()
		if err != nil {
			return err
		}
		to := Parked
		if m.Failures, m.Reason = lease.Failures, op.data; op.kind == KindRequeue {
			to = m.Service
		}
		a.enqueue(b, Queue(op.queue.App(), to), &m)
	}
	if len(r) < recordHead {
		return damaged("a message is cut short")
	}
	b.Messages--
	b.Bytes -= int64(len(r))
	q.Count--
	q.Sum -= r.mark(op.seq)
	delete(q.Leases, op.seq)
	a.weight += q.remove(op.seq)
	return nil
}

func (a *applier) enqueue(b *box, id QueueID, m *Message) {
	m.Since = a.now
	q, r := a.queue(b, id.Service()), m.record()
	b.Messages++
	b.Bytes += int64(len(r))
	q.Count++
	q.Sum += r.mark(q.Next)
	q.Next++
	a.weight += q.add(r)
	if n := len(a.out.Grown); id.Service() != Parked && (n == 0 || a.out.Grown[n-1] != id) {
		a.out.Grown = append(a.out.Grown, id)
	}
}
