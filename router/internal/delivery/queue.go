package delivery

import (
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// The bounds of one queue.
const (
	// Attempts is how often a message is tried before it is parked.
	Attempts = 3
	// Each lease has a slot. Half of them are kept for messages that can run at
	// once, so those that are leased ahead of their turn block no other key.
	slots = 2048
	// lineLeases lets a key's messages follow each other without a commit between.
	lineLeases = 256
	// lookAhead is how many messages of busy keys are passed over to find others.
	lookAhead = 64 << 10
	scanStep  = 512
	// queueBytes of messages in the routing core stop further ones.
	queueBytes = 16 << 20
)

// A queue is the delivery of one service's messages.
type queue struct {
	d       *Deliverer
	id      mailbox.QueueID
	courier *scheduler.MailboxConsumer
	limits  mailbox.Limits
	served  bool
	touched bool

	// The messages below cursor are in a line, or gone. more says that others may follow.
	cursor uint64
	more   bool
	ahead  int // those that wait in a line

	items  map[uint64]*item // by number; nil until the last leader's leases are taken over
	bySlot []*item
	free   []uint16
	lines  map[uint64]*line // by the hash of their key

	// A line in idle has no item, and one in eager may have more. An item in
	// ready can be sent, and one in delayed once it is due. All four lists may
	// have entries that no longer belong there.
	idle, eager    []*line
	ready, delayed []*item
	bytes          int

	// checkAt is when to look next for messages that are too old.
	checkAt int64
}

// A line is the messages with one key, or one message without. Its first item
// is the only one that is sent, so none runs while an earlier awaits a retry.
type line struct {
	key             uint64
	keyed           bool
	items           []*item
	waiting         []uint64
	inIdle, inEager bool
}

// An item is a message that has a slot.
type item struct {
	mailbox.Lease
	seq   uint64
	line  *line
	state state
	// doubt says that this lease may have been sent before.
	doubt bool
	bytes int
}

type state uint8

const (
	committing state = iota // an operation on it is on its way
	leased
	sent
	dropped
)

// Keys that collide share a line, which only orders more than was asked.
var seed = maphash.MakeSeed()

func (q *queue) touch() {
	if !q.touched {
		q.touched, q.d.touched = true, append(q.d.touched, q)
	}
}

func (q *queue) submit(kind mailbox.Kind, seq, arg uint64, reason string) {
	q.d.ops = append(q.d.ops, mailbox.Op{Kind: kind, Queue: q.id, Seq: seq, Arg: arg, Reason: reason})
}

func (q *queue) tick() {
	q.limits, q.served = q.d.state.Limits(q.id.App()), q.courier.HasProvider()
	if !q.served && q.bytes > 0 {
		// What waits for an absent service waits on disk.
		for _, it := range q.bySlot {
			if it != nil && q.withdraw(it) {
				q.offer(it)
			}
		}
	}
	delayed := q.delayed
	q.delayed = nil
	for _, it := range delayed {
		q.offer(it)
	}
	if q.served {
		q.touch()
	}
	if q.checkAt <= q.d.now {
		q.d.expiry.enlist(q)
	}
}

func (q *queue) withdraw(it *item) bool {
	if it.state != sent || !q.courier.Withdraw(q.d.turn, it.Slot, it.MessageID) {
		return false
	}
	q.recall(it)
	it.state, it.doubt = leased, true
	return true
}

// recall notes that the core no longer has the item.
func (q *queue) recall(it *item) {
	q.bytes -= it.bytes
	q.d.bytes -= it.bytes
	it.bytes = 0
}

func (q *queue) advance() error {
	if !q.served {
		return nil
	}
	if q.items == nil {
		if err := q.inherit(); err != nil {
			return err
		}
	}
	if err := q.send(); err != nil {
		return err
	}
	return q.lease()
}

// inherit takes over the leases of earlier leaders. They are the first messages
// of their keys, since leases are given in order.
func (q *queue) inherit() error {
	q.items, q.lines = map[uint64]*item{}, map[uint64]*line{}
	leases := q.d.state.Leases(q.id)
	seqs := slices.Sorted(maps.Keys(leases))
	err := q.d.state.Read(q.id, seqs, func(i int, m *mailbox.Message) bool {
		it := q.newItem(seqs[i], q.line(m.Key), leases[seqs[i]].Slot)
		it.Lease, it.state, it.doubt = leases[it.seq], leased, true
		// The last leader's clock may have been ahead.
		it.Due = min(it.Due, q.d.now+q.backoff(Attempts-1))
		q.offer(it)
		return true
	})
	for slot, it := range q.bySlot {
		if it == nil {
			q.free = append(q.free, uint16(slot))
		}
	}
	return err
}

func (q *queue) line(key []byte) *line {
	if len(key) == 0 {
		return new(line)
	}
	hash := maphash.Bytes(seed, key)
	l := q.lines[hash]
	if l == nil {
		l = &line{key: hash, keyed: true}
		q.lines[hash] = l
	}
	return l
}

func (q *queue) newItem(seq uint64, l *line, slot uint16) *item {
	it := &item{Lease: mailbox.Lease{Slot: slot}, seq: seq, line: l}
	for len(q.bySlot) <= int(slot) {
		q.bySlot = append(q.bySlot, nil)
	}
	q.items[seq], q.bySlot[slot], l.items = it, it, append(l.items, it)
	q.d.items++
	return it
}

// drop frees an item's slot, and lets the next of its line go. A new lease of
// the slot is committed after whatever ends this one.
func (q *queue) drop(it *item) {
	q.recall(it)
	it.state = dropped
	delete(q.items, it.seq)
	q.bySlot[it.Slot], q.free = nil, append(q.free, it.Slot)
	q.d.items--
	l := it.line
	if i := slices.Index(l.items, it); i > 0 {
		l.items = slices.Delete(l.items, i, i+1)
	} else if pop(&l.items); len(l.items) > 0 {
		q.offer(l.items[0])
	}
	q.review(l)
	q.touch()
}

func pop[T any](list *[]*T) *T {
	first := (*list)[0]
	(*list)[0], *list = nil, (*list)[1:]
	return first
}

// review puts a line in the list that it belongs in.
func (q *queue) review(l *line) {
	switch {
	case len(l.waiting) == 0:
		if l.keyed && len(l.items) == 0 && q.lines[l.key] == l {
			delete(q.lines, l.key)
		}
	case len(l.items) == 0:
		if !l.inIdle {
			l.inIdle, q.idle = true, append(q.idle, l)
		}
	case len(l.items) < lineLeases && !l.inEager:
		l.inEager, q.eager = true, append(q.eager, l)
	}
}

// lease fills the free slots, first with messages that could run at once.
func (q *queue) lease() error {
	for scans := 0; len(q.items) < slots && (q.d.items < totalItems || len(q.items) < shareOfItems); {
		var l *line
		switch {
		case len(q.idle) > 0:
			l = pop(&q.idle)
			l.inIdle = false
		case scans < slots/scanStep && q.mayScan():
			scans++
			if err := q.scan(); err != nil {
				return err
			}
			continue
		case len(q.eager) > 0 && len(q.items) < slots/2:
			l = pop(&q.eager)
			l.inEager = false
		default:
			if q.mayScan() {
				q.touch() // after the other queues have had their turn
			}
			return nil
		}
		if len(l.waiting) > 0 && len(l.items) < lineLeases {
			q.leaseNext(l)
		}
	}
	return nil
}

func (q *queue) leaseNext(l *line) {
	slot := uint16(len(q.bySlot))
	if last := len(q.free) - 1; last >= 0 {
		slot, q.free = q.free[last], q.free[:last]
	}
	seq := l.waiting[0]
	l.waiting = l.waiting[1:]
	q.ahead--
	q.d.ahead--
	q.newItem(seq, l, slot)
	q.submit(mailbox.KindLease, seq, uint64(slot), "")
	q.review(l)
}

func (q *queue) mayScan() bool {
	return q.more && q.ahead < lookAhead && (q.d.ahead < totalAhead || q.ahead < shareOfAhead)
}

func (q *queue) scan() (err error) {
	seen := 0
	q.cursor, q.more, err = q.d.state.Scan(q.id, q.cursor, func(seq uint64, m *mailbox.Message) bool {
		if q.items[seq] == nil {
			l := q.line(m.Key)
			l.waiting = append(l.waiting, seq)
			q.ahead++
			q.d.ahead++
			q.review(l)
		}
		seen++
		return seen < scanStep
	})
	return err
}

// follow takes a committed operation, the deliverer's own or an admin's.
func (q *queue) follow(event mailbox.Event) {
	switch it := q.items[event.Seq]; {
	case it == nil:
	case event.Gone:
		q.cancel(it)
	default:
		it.Lease, it.state, it.doubt = event.Lease, leased, false
		q.offer(it)
	}
}

func (q *queue) cancel(it *item) {
	if it.state == sent {
		q.courier.Cancel(q.d.turn, it.Slot, it.MessageID)
	}
	q.drop(it)
}

func (q *queue) answered(a answer) {
	if int(a.slot) >= len(q.bySlot) {
		return
	}
	it := q.bySlot[a.slot]
	if it == nil || it.state != sent || it.MessageID != a.messageID {
		return
	}
	if a.failure == nil {
		q.submit(mailbox.KindDone, it.seq, 0, "")
		q.drop(it)
		return
	}
	q.recall(it)
	q.touch()
	it.state = committing
	switch failures := int(it.Failures) + 1; {
	case !a.failure.MaybeRan:
		q.submit(mailbox.KindDefer, it.seq, uint64(q.backoff(1)), "")
	case failures < Attempts:
		q.submit(mailbox.KindFail, it.seq, uint64(q.backoff(failures)), "")
	default:
		reason := a.failure.Error()
		q.submit(mailbox.KindGiveUp, it.seq, 0, strings.ToValidUTF8(reason[:min(len(reason), mailbox.MaxReason)], ""))
	}
}

// backoff returns the milliseconds to wait after so many failures.
func (q *queue) backoff(failures int) int64 { return q.limits.Backoff * int64(4*failures-3) }
