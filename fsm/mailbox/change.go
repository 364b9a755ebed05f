package mailbox

import "fmt"

// changeMessage applies an Op, which changes a message's lease or takes the
// message out of its queue.
func (a *applier) changeMessage(op operation) (event Event, err error) {
	event = Event{Queue: op.queue, Seq: op.seq, Gone: true, Index: a.Index}
	b, q := a.find(op.queue)
	if q == nil {
		return event, nil
	}
	r := a.reader.get(q, op.seq)
	if r == nil {
		return event, nil
	}
	if len(r) < recordHeaderSize {
		return event, damaged("a message is cut short")
	}
	// A copy gets a new checksum, which must not hide damage to the original. Neither
	// must damage spread to the index of endpoints.
	var m Message
	if r.extended() || q.service == Endpoints || op.kind.copies() || b.HeldKeys > 0 {
		m, err = r.verify()
		if err != nil {
			return event, err
		}
	}
	event.Found = true
	lease, leased := q.lease(&m, op.seq)
	if op.kind.leases() {
		event.Refused = a.refuseLease(q, op, &m, leased && !lease.Released)
	}
	if event.Refused != NotRefused {
		event.Gone, event.LastUnhold = false, q.LastUnhold
		return event, nil
	}
	if op.countsFailure() {
		b.Failures++
		lease.Failures++
	}
	switch op.kind {
	case KindLease, KindFail, KindDefer:
		if op.kind != KindLease {
			lease.Due, lease.Suspect = a.now+int64(op.arg&^FlagSuspect), op.arg&FlagSuspect != 0
		} else if !leased || lease.Released {
			lease.Slot, a.leased = uint16(op.arg), leasedKeys{}
		}
		// A new MessageId makes the provider run the message again.
		q.LastMessageID++
		lease.MessageID, lease.Released = q.LastMessageID, false
		q.putLease(&m, op.seq, lease)
		event.Lease, event.Gone = lease, false
		return event, nil
	case KindRelease:
		event.Lease, event.Gone = q.releaseLease(&m, op.seq, lease), false
		return event, nil
	case KindDone:
		b.Delivered++
	case KindPurge:
		if q.service == Parked && m.Place != 0 {
			a.endHold(b, op.queue.App(), &m)
		}
	case KindGiveUp, KindPark:
		event.Unleased, err = a.park(q, op, m, lease.Failures, op.data)
	case KindRequeue:
		err = a.retry(b, op.queue.App(), m)
	case KindFallBack:
		event.Unleased, err = a.fallBack(q, op, m, lease.Failures)
	}
	if err != nil {
		return event, err
	}
	return event, a.dequeue(q, op.seq, r, &m)
}

func (op operation) countsFailure() bool {
	flagged := (op.kind == KindPark || op.kind == KindFallBack) && op.arg&FlagFailed != 0
	return flagged || op.kind == KindFail || op.kind == KindGiveUp
}

// leases reports whether an operation of the kind gives its message a lease.
func (k Kind) leases() bool { return k == KindLease || k == KindFail || k == KindDefer }

// copies reports whether an operation of the kind adds its message to another queue.
func (k Kind) copies() bool {
	return k == KindGiveUp || k == KindPark || k == KindRequeue || k == KindFallBack
}

// move adds a copy of a message to another queue of its mailbox.
func (a *applier) move(b *box, to QueueID, m Message, failures uint8, reason []byte) error {
	m.Failures, m.Reason = failures, reason
	return a.enqueue(b, to, &m)
}

// fallBack adds a copy of a message to its fallback's queue, where it is a new message.
// If that cannot be done, it parks the copy, and returns what park does.
func (a *applier) fallBack(q *queue, op operation, m Message, failures uint8) (unleased []uint64, err error) {
	b, app, to := q.box, op.queue.App(), m.Fallback
	if to == 0 || !a.registry.HasApp(to.App()) || a.registry.IsRetired(to) {
		return a.park(q, op, m, failures, []byte("no_service: the endpoint did not take it, and its fallback no longer exists"))
	}
	moved := m
	moved.For = fmt.Appendf(nil, "%s@%s", m.Endpoint, a.registry.AppName(app))
	moved.Endpoint, moved.Fallback, moved.FallbackAfter, moved.Place = nil, 0, 0, 0
	// The message is counted already in the total, and in the mailbox of its own app.
	target := a.ensureBox(to.App())
	status := Stored
	if target != b {
		status, err = a.checkSpaces(target, &moved, target.space())
		if err != nil {
			return nil, err
		}
	}
	if status != Stored {
		target.Refused++
		reason := fmt.Appendf(nil, "mailbox_full: the endpoint did not take it, and its fallback, app %q, has no room", a.registry.AppName(to.App()))
		return a.park(q, op, m, failures, reason)
	}
	b.FellBack++
	target.Posted++
	moved.ID = target.Posted
	return nil, a.move(target, to, moved, 0, nil)
}

// enqueue adds a message at the end of a service's queue, or of the parked ones. Those
// are its endpoint's, if it has one.
func (a *applier) enqueue(b *box, id QueueID, m *Message) error {
	m.Since = a.now
	q, r := a.ensureQueue(b, m.storedIn(id).Service()), m.record()
	q.Next++
	a.unwrittenBytes += q.add(r)
	return a.countAdded(q, id, q.Next-1, r, m)
}

// countAdded counts and announces a message whose record r now has the number seq in q. id
// is the queue of its service, or of the parked messages.
func (a *applier) countAdded(q *queue, id QueueID, seq uint64, r record, m *Message) error {
	a.charge(q.box, r, 1)
	q.Count++
	q.Sum += r.digest(seq)
	switch n := len(a.out.Grown); {
	case q.service == Endpoints:
		arrival := Arrival{Queue: id, Endpoint: string(m.Endpoint), Restored: m.Place != 0}
		if m.Fallback != 0 {
			arrival.FallbackAt = m.FallbackAt()
		}
		a.out.Arrivals = append(a.out.Arrivals, arrival)
	case q.service != Parked && (n == 0 || a.out.Grown[n-1] != id):
		a.out.Grown = append(a.out.Grown, id)
	}
	return a.countIndexed(q, seq, m, 1)
}

// dequeue removes the record r, whose number is seq, and its lease. m is its message
// if the record has an extension.
func (a *applier) dequeue(q *queue, seq uint64, r record, m *Message) error {
	a.charge(q.box, r, -1)
	q.Count--
	q.Sum -= r.digest(seq)
	q.dropLease(m, seq)
	a.unwrittenBytes += q.remove(seq)
	return a.countIndexed(q, seq, m, -1)
}

// countIndexed counts a message of q for the endpoints that it is for and from, and for the
// key that it holds, if any. sign is 1 if it has joined q, and -1 if it has left.
func (a *applier) countIndexed(q *queue, seq uint64, m *Message, sign int64) error {
	if !m.indexed() {
		return nil
	}
	e, parked := q.box.ensureEndpoints(), q.service == Parked
	after, heldKeys, unwritten, err := e.updateIndex(a.reader, m, seq, parked, sign)
	if err != nil {
		return err
	}
	if len(m.Endpoint) > 0 {
		e.count(m, parked, sign, after)
		e.HeldKeys += heldKeys
	}
	q.box.HeldKeys += heldKeys
	a.unwrittenBytes += unwritten
	return nil
}

// The leases of the queue Endpoints are kept by endpoint, so that one's can be found
// without the others'. These methods need m, or the name, for that queue alone.

func (q *queue) leasesOf(name string) map[uint64]Lease {
	if q.service == Endpoints {
		return q.box.ensureEndpoints().Leases[name]
	}
	return q.Leases
}

func (q *queue) lease(m *Message, seq uint64) (lease Lease, found bool) {
	lease, found = q.leasesOf(string(m.Endpoint))[seq]
	if q.service == Endpoints {
		lease.Service = m.Service
	}
	return lease, found
}

func (q *queue) putLease(m *Message, seq uint64, lease Lease) {
	if q.service != Endpoints {
		q.Leases[seq] = lease
		return
	}
	all, name := q.box.Endpoints.Leases, string(m.Endpoint)
	if all[name] == nil {
		all[name] = map[uint64]Lease{}
	}
	q.box.Endpoints.countReleased(all[name][seq], -1)
	q.box.Endpoints.countReleased(lease, 1)
	all[name][seq] = lease
}

func (q *queue) dropLease(m *Message, seq uint64) {
	if q.service != Endpoints {
		delete(q.Leases, seq)
		return
	}
	all, name := q.box.Endpoints.Leases, string(m.Endpoint)
	q.box.Endpoints.countReleased(all[name][seq], -1)
	delete(all[name], seq)
	if len(all[name]) == 0 {
		delete(all, name)
	}
}

// releaseLease ends a lease whose attempt was never made, and returns it as released. That
// of an endpoint stays in the tables if it has something to remember.
func (q *queue) releaseLease(m *Message, seq uint64, lease Lease) Lease {
	lease.Released = true
	q.dropLease(m, seq)
	if q.service == Endpoints && (lease.Pinned || lease.Failures > 0 && q.box.Endpoints.Released < maxReleased) {
		q.putLease(m, seq, lease)
	}
	return lease
}

func (e *endpointTables) countReleased(lease Lease, sign int) {
	if lease.Released {
		e.Released += sign
	}
}
