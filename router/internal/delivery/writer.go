package delivery

import (
	"context"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/router/internal/scheduler"
)

const (
	// One entry has posts up to entryBytes, or one larger post, and entryOps operations.
	entryBytes = 256 << 10
	entryOps   = 4096
	// commitAgainAfter spaces the attempts of a leader that has no quorum.
	commitAgainAfter = 20 * time.Millisecond
)

// A Writer gathers posts and operations into log entries, and commits one entry
// at a time. That keeps them in order, lets entries grow with the load, and
// leaves room in the log for everything else.
type Writer struct {
	wake chan struct{}

	mu sync.Mutex
	// batches are bounded by their callers' credit and memory, and ops by the
	// deliverer's slots and the admins' unanswered requests.
	batches []*batch
	ops     []queuedOp
	spare   *batch
}

type batch struct {
	command []byte
	tickets []*scheduler.PendingPost
}

type queuedOp struct {
	mailbox.Op
	tally *tally
}

// A tally counts the operations of one Do that found their message.
type tally struct {
	left, found int
	done        chan struct{}
}

// NewWriter returns a writer that commits nothing until Run.
func NewWriter() *Writer { return &Writer{wake: make(chan struct{}, 1)} }

func raise(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Enqueue implements scheduler.Committer.
func (w *Writer) Enqueue(ticket *scheduler.PendingPost, post mailbox.Post) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.batches); n == 0 || len(w.batches[n-1].command) >= entryBytes {
		w.batches = append(w.batches, w.newBatch())
		raise(w.wake)
	}
	b := w.batches[len(w.batches)-1]
	b.command, b.tickets = post.Append(b.command), append(b.tickets, ticket)
}

func (w *Writer) newBatch() (b *batch) {
	if b, w.spare = w.spare, nil; b == nil {
		b = new(batch)
	}
	return b
}

func (w *Writer) submit(ops []mailbox.Op, t *tally) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, op := range ops {
		w.ops = append(w.ops, queuedOp{op, t})
	}
	raise(w.wake)
}

// Do commits an admin's operations, and returns how many found their message.
// If ctx ends first, they may still be committed.
func (w *Writer) Do(ctx context.Context, ops []mailbox.Op) (found int, err error) {
	if len(ops) == 0 {
		return 0, nil
	}
	t := &tally{left: len(ops), done: make(chan struct{})}
	w.submit(ops, t)
	select {
	case <-t.done:
		return t.found, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Run commits until ctx ends, which it must with the term. commit may keep no
// part of the command. committed gets each outcome with its posts' tickets.
func (w *Writer) Run(ctx context.Context, commit func([][]byte) ([]mailbox.Outcome, error), committed func(mailbox.Outcome, []*scheduler.PendingPost)) {
	for ctx.Err() == nil {
		b, ops := w.next()
		if b == nil {
			select {
			case <-w.wake:
			case <-ctx.Done():
			}
			continue
		}
		for _, op := range ops {
			b.command = op.Append(b.command)
		}
		// Passing over an entry would break the order. Repeating it is safe: an
		// attempt that may have been appended has cost this node its term, and the
		// state takes the entry in no other.
		outs, err := commit([][]byte{b.command})
		for ; err != nil; outs, err = commit([][]byte{b.command}) {
			select {
			case <-time.After(commitAgainAfter):
			case <-ctx.Done():
				return
			}
		}
		out := outs[0]
		committed(out, b.tickets)
		for i, op := range ops {
			op.tally.count(out.Events[i].Found)
		}
		w.recycle(b)
	}
}

func (t *tally) count(found bool) {
	if t == nil {
		return
	}
	if found {
		t.found++
	}
	if t.left--; t.left == 0 {
		close(t.done)
	}
}

// next returns a nil batch if there is nothing to commit.
func (w *Writer) next() (b *batch, ops []queuedOp) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(len(w.ops), entryOps)
	if ops, w.ops = w.ops[:n:n], w.ops[n:]; len(w.batches) > 0 {
		b, w.batches[0] = w.batches[0], nil
		w.batches = w.batches[1:]
	} else if n > 0 {
		b = w.newBatch()
	}
	return b, ops
}

func (w *Writer) recycle(b *batch) {
	if cap(b.command) > 4*entryBytes {
		return
	}
	clear(b.tickets)
	b.command, b.tickets = b.command[:0], b.tickets[:0]
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spare = b
}
