package delivery

import (
	"math"

	"github.com/soe-router/soe/fsm/mailbox"
)

// A message for an endpoint is evicted when its time is up: it moves to its fallback, or is
// parked for its age. Most such messages have no queue in the deliverer, so a sweep finds
// them in the state. It reads only those that are due.
//
// A message must not go to its fallback if the endpoint may have taken it. This leader
// knows what became of its own attempts. It cannot know that of a lease that it has
// inherited: the endpoint may have answered the last leader, and left since. So an
// inherited lease is pinned, which means that its message never falls back.

// A sweep is the search for such messages among those of one app's endpoints.
type sweep struct {
	app uint16
	// No fallback that is yet to be seen to comes before this time and number.
	fallbackAt  int64
	fallbackSeq uint64

	// nextExpiry is when to look for messages that are too old, in Unix milliseconds.
	nextExpiry int64
	// The messages numbered below cursor have been seen to, or are for an endpoint in ownAge,
	// or were restored by a retry, or are in doubt. None of the last two kinds is too old before restartAt.
	cursor    uint64
	restartAt int64
	// ownAge has the endpoints with an age limit of their own, as of these two numbers
	// of the mailbox. unvisited has those that this round has yet to look at.
	ownAge           map[string]int64
	number, revision uint64
	unvisited        []string
}

// An overdueMessage is a message whose time is up.
type overdueMessage struct {
	seq         uint64
	endpoint    string
	hasFallback bool
	since       int64 // when its age began, in Unix milliseconds
	// age is the limit that it is over, in milliseconds, or 0 if only its fallback is due.
	age int64
}

// An evictionBatch gathers one step's worth of overdue messages.
type evictionBatch struct {
	messages    []overdueMessage
	seen, bytes int
}

func (batch *evictionBatch) full() bool {
	return batch.seen >= MaxBulkMessages || batch.bytes >= MaxBulkBytes
}

func (batch *evictionBatch) add(seq uint64, m *mailbox.Message, age int64) {
	batch.messages = append(batch.messages, overdueMessage{seq, string(m.Endpoint), m.Fallback != 0, m.Since, age})
	batch.seen++
	batch.bytes += m.Size()
}

// noteArrival makes sure that a sweep will find a new message.
func (d *Deliverer) noteArrival(arrival mailbox.Arrival) {
	s := d.sweeps[arrival.Queue.App()]
	if s == nil {
		s = &sweep{app: arrival.Queue.App()}
		d.sweeps[s.app] = s
	}
	if at := arrival.FallbackAt; at != 0 && at <= s.fallbackAt {
		s.fallbackAt, s.fallbackSeq = at, 0
	}
	if arrival.Restored {
		s.restartAt = 0
	}
}

// sweepEndpoints takes a step in the sweeps that are due, until one has messages to evict.
// Like expire, it has one such step in flight at a time.
func (d *Deliverer) sweepEndpoints() error {
	if !d.sweepDue || d.sweepStep.inFlight() {
		return nil
	}
	d.sweepDue = false
	for _, s := range d.sweeps { // in a random order, which gives each its turn
		var batch evictionBatch
		err := d.findFallbacks(s, &batch)
		if err == nil && !batch.full() {
			err = d.findOld(s, &batch)
		}
		if err != nil {
			return err
		}
		d.sweepDue = d.sweepDue || batch.full()
		before := len(d.ops)
		for _, m := range batch.messages {
			d.evict(s, m)
		}
		if len(d.ops) > before {
			d.sweepStep.last, d.sweepDue = d.ops[len(d.ops)-1], true
			return nil
		}
	}
	if d.sweepDue {
		notify(d.wake)
	}
	return nil
}

// findFallbacks gathers the messages whose fallback is due.
func (d *Deliverer) findFallbacks(s *sweep, batch *evictionBatch) error {
	if s.fallbackAt > d.now {
		return nil
	}
	at, from := s.fallbackAt, s.fallbackSeq
	s.fallbackAt = math.MaxInt64
	return d.state.ScanFallbacks(s.app, at, from, func(seq uint64, m *mailbox.Message) bool {
		if m.FallbackAt() > d.now || batch.full() {
			s.fallbackAt, s.fallbackSeq = m.FallbackAt(), seq
			return false
		}
		batch.add(seq, m, 0)
		return true
	})
}

// findOld gathers the messages that are over their age limit. The stored queue is in order
// of age, so one scan of its front serves all endpoints that have the same limit. It also
// ends the sweep if no message is left.
func (d *Deliverer) findOld(s *sweep, batch *evictionBatch) error {
	if s.nextExpiry > d.now {
		return nil
	}
	box := d.state.Describe(s.app)
	if len(box.EndpointServices) == 0 {
		delete(d.sweeps, s.app)
		return nil
	}
	if box.Number != s.number || box.LimitsRevision != s.revision {
		s.loadLimits(d.state, box)
	}
	if len(s.unvisited) == 0 {
		if err := d.findOldAtFront(s, batch); err != nil || batch.full() {
			return err
		}
		for name := range s.ownAge {
			s.unvisited = append(s.unvisited, name)
		}
	}
	for len(s.unvisited) > 0 {
		if err := d.findOldOf(s, s.unvisited[0], batch); err != nil || batch.full() {
			return err
		}
		s.unvisited = s.unvisited[1:]
	}
	s.nextExpiry = d.now + expiryInterval
	return nil
}

// loadLimits starts over, since an endpoint whose messages were passed over may have lost its own limit.
func (s *sweep) loadLimits(state *mailbox.State, box mailbox.Summary) {
	s.number, s.revision, s.restartAt = box.Number, box.LimitsRevision, 0
	s.ownAge, s.unvisited = map[string]int64{}, nil
	for name, limits := range state.OwnLimits(s.app) {
		if limits.Age != 0 {
			s.ownAge[name] = limits.Age
		}
	}
}

// findOldAtFront is findOld for the endpoints that have no age limit of their own.
func (d *Deliverer) findOldAtFront(s *sweep, batch *evictionBatch) error {
	age := d.state.EndpointLimits(s.app, "").Age
	if s.restartAt < d.now {
		s.cursor, s.restartAt = 0, math.MaxInt64
	}
	_, _, err := d.state.Scan(mailbox.Queue(s.app, mailbox.Endpoints), s.cursor, func(seq uint64, m *mailbox.Message) bool {
		switch young := d.now-m.Since <= age; {
		case young && m.Place == 0:
			return false
		case young: // it was restored, and so is younger than those behind it
			s.restartAt = min(s.restartAt, m.Since+age)
			batch.seen++
		case s.ownAge[string(m.Endpoint)] == 0:
			batch.add(seq, m, age)
		default:
			batch.seen++
		}
		s.cursor = seq + 1
		return !batch.full()
	})
	return err
}

// findOldOf is findOld for one endpoint that has an age limit of its own.
func (d *Deliverer) findOldOf(s *sweep, name string, batch *evictionBatch) error {
	age := s.ownAge[name]
	leases, ageInDoubt := d.state.EndpointLeases(s.app, name), ageLimitInDoubt(d.state.EndpointLimits(s.app, name))
	backlog, err := d.state.DescribeEndpoint(s.app, name)
	for _, q := range backlog.Queues {
		if err != nil || batch.full() || q.ID.Service() == mailbox.Parked {
			continue
		}
		_, _, err = d.state.ScanEndpoint(q.ID, name, 0, func(seq uint64, m *mailbox.Message) bool {
			if d.now-m.Since <= age {
				return false
			}
			// This scan has no cursor, so what evict leaves alone must not fill the batch.
			if !d.isLeaving(s.app, seq) && (d.now-m.Since > ageInDoubt || !d.isPinned(s.app, seq, leases)) {
				batch.add(seq, m, age)
			}
			return !batch.full()
		})
	}
	return err
}

// isLeaving reports whether a message needs no eviction: it has been delivered, or its
// eviction only waits for the end of its attempt.
func (d *Deliverer) isLeaving(app uint16, seq uint64) bool {
	q := d.endpoints.byMessage[messageKey{app, seq}]
	return q != nil && (q.leases[seq] == nil || q.leases[seq].eviction != nil)
}

// isPinned reports whether an earlier leader may have delivered a message that is not leaving.
// stored has the leases of its endpoint.
func (d *Deliverer) isPinned(app uint16, seq uint64, stored map[uint64]mailbox.Lease) bool {
	q := d.endpoints.byMessage[messageKey{app, seq}]
	if q != nil && q.leases[seq].granted {
		return q.leases[seq].mustStay()
	}
	lease, found := stored[seq]
	return lease.Pinned || q == nil && found && !lease.Released
}

// evict moves an overdue message to its fallback, or else parks it if it is too old. One
// that the endpoint is working on is evicted only if that attempt fails.
func (d *Deliverer) evict(s *sweep, m overdueMessage) {
	app := s.app
	if d.isLeaving(app, m.seq) {
		return
	}
	q := d.endpoints.byMessage[messageKey{app, m.seq}]
	pinned := d.isPinned(app, m.seq, d.state.EndpointLeases(app, m.endpoint))
	if pinned && m.age != 0 {
		if due := m.since + ageLimitInDoubt(d.state.EndpointLimits(app, m.endpoint)); d.now <= due {
			s.restartAt = min(s.restartAt, due)
			return
		}
	}
	op := mailbox.Op{Kind: mailbox.KindFallBack, Queue: mailbox.Queue(app, mailbox.Endpoints), Seq: m.seq}
	if pinned || !m.hasFallback {
		if m.age == 0 {
			return
		}
		op.Kind, op.Reason = mailbox.KindPark, expiredReason(m.age)
	}
	if pinned {
		op.Arg = mailbox.FlagPinned
	}
	if q == nil {
		d.ops = append(d.ops, op)
		return
	}
	l := q.leases[m.seq]
	l.eviction = &op
	q.withdraw(l)
	q.schedule(l)
}
