package mailbox

// A Registry is the rest of the replicated state, as of the command being applied.
type Registry interface {
	// HasApp reports whether an app has the id.
	HasApp(id uint16) bool
	// IsRetired reports, for an app that exists, whether a service id is no longer its own.
	IsRetired(id QueueID) bool
	// HasSession reports whether the session has begun and not ended.
	HasSession(id uint64) bool
}

// A PostStatus is what became of a post.
type PostStatus uint8

// The statuses of a post. Only Stored, Full and TooLarge are remembered for a resend.
const (
	Stored    PostStatus = 1 + iota // the message is in the mailbox
	Full                            // the mailbox, or all of them, had no room for it or for an earlier post of its chain
	NoApp                           // the app that it is for was removed
	NoSession                       // the session that posted it has ended
	TooLarge                        // it would not fit even in the empty mailbox
	NoService                       // its service's id was retired
)

// An Outcome is what a command did.
type Outcome struct {
	// Posts has the status of each post, in order.
	Posts []PostStatus
	// Events has an event for each Op, in order.
	Events []Event
	// Grown has the queues of services that gained messages. It may repeat them.
	Grown []QueueID
}

// An Event is the state of a message after an Op.
type Event struct {
	// Queue and Seq are those of the Op.
	Queue QueueID
	Seq   uint64
	// Found says that the message was in the queue before, and Gone that it is not now.
	Found, Gone bool
	// Lease is the message's new lease, unless it is gone.
	Lease Lease
}

// Apply runs the command of the log entry with this index. now is the leader's
// clock in Unix milliseconds. It skips a command that the state already covers.
// After an error the node must apply no later entry.
func (s *State) Apply(index uint64, now int64, command []byte, registry Registry) (Outcome, error) {
	if err := validate(command); err != nil {
		return Outcome{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if index <= s.tables.Index || s.broken != nil {
		return Outcome{}, s.broken
	}
	s.tables.Index = index
	a := applier{tables: &s.tables, now: now, registry: registry}
	// An error leaves the command half applied. Setting broken keeps that half
	// from ever reaching the storage.
	s.broken = s.read(func(r *reader) (err error) {
		a.reader = r
		for rest := command; len(rest) > 0 && err == nil; {
			var op operation
			op, rest, _ = cutOperation(rest) // validate has found no error
			err = a.run(op)
		}
		return err
	})
	s.unwrittenBytes += a.unwrittenBytes
	s.wakeFlusher()
	return a.out, s.broken
}

// Forget drops what belongs to the sessions and apps that the log entry with
// this index has ended or removed, and the empty queues of the services that it
// has freed.
func (s *State) Forget(index uint64, sessions []uint64, apps []uint16, queues []QueueID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.tables
	if index <= t.Index {
		return
	}
	for _, id := range sessions {
		if t.Senders[id] != nil {
			delete(t.Senders, id)
			t.Index = index
		}
	}
	for _, id := range apps {
		if b := t.Boxes[id]; b != nil {
			delete(t.Boxes, id)
			t.totalBytes -= b.share()
			t.Index = index
			for _, q := range b.Queues {
				s.deletedQueues = append(s.deletedQueues, q.name)
			}
		}
	}
	for _, id := range queues {
		if b, q := t.find(id); q != nil && q.Count == 0 {
			delete(b.Queues, id.Service())
			t.Index = index
			s.deletedQueues = append(s.deletedQueues, q.name)
		}
	}
	s.wakeFlusher()
}

// An applier is one command being applied.
type applier struct {
	*tables
	reader   *reader
	registry Registry
	now      int64

	out            Outcome
	unwrittenBytes int // the change that the command makes to the state's
}

func (a *applier) run(op operation) error {
	switch op.kind {
	case kindPost:
		a.out.Posts = append(a.out.Posts, a.post(op))
	case kindLimits:
		if a.registry.HasApp(op.queue.App()) {
			a.ensureBox(op.queue.App()).Limits.update(parseLimits(op.data))
		}
	case kindTotalLimit:
		a.TotalLimit = int64(op.arg)
	default:
		event, err := a.changeMessage(op)
		if err != nil {
			return err
		}
		a.out.Events = append(a.out.Events, event)
	}
	return nil
}

// post stores a message if it fits. A resend of the last post on a slot changes
// nothing, and gets the status of the first copy.
func (a *applier) post(op operation) PostStatus {
	session := op.seq
	from := a.Senders[session]
	if from == nil {
		if !a.registry.HasSession(session) {
			return NoSession
		}
		from = new(sender)
		a.Senders[session] = from
	}
	slot, messageID := int(uint16(op.arg>>32)), uint32(op.arg)
	for len(from.Slots) <= slot {
		from.Slots = append(from.Slots, 0)
	}
	if last := from.Slots[slot]; op.arg&flagRetry != 0 && last != 0 && uint32(last>>8) == messageID {
		return PostStatus(last)
	}
	if !a.registry.HasApp(op.queue.App()) {
		return NoApp
	}
	if a.registry.IsRetired(op.queue) {
		return NoService
	}

	b, status := a.ensureBox(op.queue.App()), Stored
	size := int64(len(op.data))
	chainRefused := op.arg&flagChained != 0 && from.Refused
	switch {
	case size > b.Limits.Bytes || a.overTotal(0, size):
		status = TooLarge
		b.Refused++
	case chainRefused || b.Messages >= b.Limits.Messages || b.Bytes+size > b.Limits.Bytes || a.overTotal(a.totalBytes, size):
		status, chainRefused = Full, true
		b.Refused++
	default:
		b.Posted++
		m, _ := record(op.data).parse() // validate has parsed it
		m.ID, m.Posted = b.Posted, a.now
		a.enqueue(b, op.queue, &m)
	}
	from.Slots[slot], from.Refused = uint64(messageID)<<8|uint64(status), chainRefused
	return status
}

// changeMessage applies an Op, which renews a message's lease or takes the
// message out of its queue.
func (a *applier) changeMessage(op operation) (Event, error) {
	event := Event{Queue: op.queue, Seq: op.seq, Gone: true}
	b, q := a.find(op.queue)
	if q == nil {
		return event, nil
	}
	r := a.reader.get(q, op.seq)
	if r == nil {
		return event, nil
	}
	event.Found = true
	lease, leased := q.Leases[op.seq]
	if op.kind == KindFail || op.kind == KindGiveUp {
		b.Failures++
		lease.Failures++
	}
	switch op.kind {
	case KindLease, KindFail, KindDefer:
		if op.kind != KindLease {
			lease.Due, lease.Suspect = a.now+int64(op.arg&^FlagSuspect), op.arg&FlagSuspect != 0
		} else if !leased {
			lease.Slot = uint16(op.arg)
		}
		// A new MessageId makes the provider run the message again.
		q.LastMessageID++
		lease.MessageID = q.LastMessageID
		q.Leases[op.seq] = lease
		event.Lease, event.Gone = lease, false
		return event, nil
	case KindDone:
		b.Delivered++
	case KindGiveUp, KindPark, KindRequeue:
		// The copy gets a new checksum, which must not hide damage to the original.
		m, err := r.verify()
		if err != nil {
			return event, err
		}
		m.Failures, m.Reason = lease.Failures, op.data
		to := Parked
		if op.kind == KindRequeue {
			to = m.Service
		}
		a.enqueue(b, Queue(op.queue.App(), to), &m)
	}
	return event, a.dequeue(b, q, op.seq, r)
}

// enqueue adds a message at the end of a queue.
func (a *applier) enqueue(b *box, id QueueID, m *Message) {
	m.Since = a.now
	q, r := a.ensureQueue(b, id.Service()), m.record()
	a.charge(b, r, 1)
	q.Count++
	q.Sum += r.digest(q.Next)
	q.Next++
	a.unwrittenBytes += q.add(r)
	if n := len(a.out.Grown); id.Service() != Parked && (n == 0 || a.out.Grown[n-1] != id) {
		a.out.Grown = append(a.out.Grown, id)
	}
}

// dequeue removes the record r, whose number is seq, and its lease.
func (a *applier) dequeue(b *box, q *queue, seq uint64, r record) error {
	if len(r) < recordHeaderSize {
		return damaged("a message is cut short")
	}
	a.charge(b, r, -1)
	q.Count--
	q.Sum -= r.digest(seq)
	delete(q.Leases, seq)
	a.unwrittenBytes += q.remove(seq)
	return nil
}
