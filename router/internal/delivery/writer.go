package delivery

import (
	"context"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/router/internal/scheduler"
)

const (
	// A group takes posts until it has groupBytes of them, and then up to
	// groupOps operations.
	groupBytes = 256 << 10
	groupOps   = 4096
	// entryBytes bounds a log entry, unless it is one larger post. The log store
	// has a fixed cost for each entry, so entries should not be much smaller.
	entryBytes = 64 << 10
	// When the log store appends, it rewrites the last leaf of its B+tree, which
	// has up to four entries however large they are. So a group of more than
	// tailFrom bytes ends in tailEntries entries of one post or operation each.
	tailEntries = 4
	tailFrom    = 32 << 10
	// commitRetryDelay spaces the attempts of a leader that has no quorum.
	commitRetryDelay = 20 * time.Millisecond
)

// A Writer commits posts and operations on messages to the Raft log, by group
// commit. A group is a few consecutive log entries that Raft stores together,
// and one group is in flight at a time. That keeps everything in order, lets
// groups grow with the load, and leaves room in the log for other commands.
type Writer struct {
	wake chan struct{} // tells Run that there is work

	// mu guards the fields below it.
	mu sync.Mutex
	// groups holds the posts that wait, which their callers' credit and memory bound.
	groups list.List[group]
	// ops is bounded by the deliverer's slots and the admins' unanswered requests.
	ops []queuedOp
	// spare is a committed group whose buffers the next one reuses.
	spare *group
}

// A group is the posts and operations that are committed together.
type group struct {
	node list.Node[group]
	// data has the encoded posts and operations, and ends the offset after each.
	data  []byte
	ends  []int
	posts []*scheduler.PendingPost
}

// A queuedOp is an operation that waits to be committed.
type queuedOp struct {
	mailbox.Op
	progress *progress // nil for the deliverer's own operations
}

// A progress tracks the operations of one call of Do.
type progress struct {
	left  int // operations that are not yet committed
	found int // committed operations whose message was still there
	done  chan struct{}
}

// NewWriter returns a writer that commits nothing until Run.
func NewWriter() *Writer { return &Writer{wake: make(chan struct{}, 1)} }

// notify signals on a channel with a buffer of one, and never blocks.
func notify(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Enqueue implements scheduler.Committer.
func (w *Writer) Enqueue(pending *scheduler.PendingPost, post mailbox.Post) {
	w.mu.Lock()
	defer w.mu.Unlock()
	g := w.groups.Back()
	if g == nil || len(g.data) >= groupBytes {
		g = w.newGroup()
		w.groups.PushBack(&g.node, g)
		notify(w.wake)
	}
	g.extend(post.Append(g.data))
	g.posts = append(g.posts, pending)
}

// submit queues operations behind those that already wait. p may be nil.
func (w *Writer) submit(ops []mailbox.Op, p *progress) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, op := range ops {
		w.ops = append(w.ops, queuedOp{op, p})
	}
	notify(w.wake)
}

// Do commits an admin's operations, and returns how many found their message.
// If ctx ends first, they may still be committed.
func (w *Writer) Do(ctx context.Context, ops []mailbox.Op) (found int, err error) {
	if len(ops) == 0 {
		return 0, nil
	}
	p := &progress{left: len(ops), done: make(chan struct{})}
	w.submit(ops, p)
	select {
	case <-p.done:
		return p.found, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// A CommitFunc commits mailbox commands as consecutive log entries of the
// writer's term, and keeps no reference to them. After an error it returns the
// outcomes of the leading commands that are known to be applied. It must apply
// no command unless all before it were applied.
type CommitFunc func(commands [][]byte) ([]mailbox.Outcome, error)

// Run commits until ctx ends, which must happen when the term does. It calls
// committed once for each group, in order, with the group's outcome and the
// posts that the outcome's statuses belong to.
func (w *Writer) Run(ctx context.Context, commit CommitFunc, committed func(mailbox.Outcome, []*scheduler.PendingPost)) {
	for ctx.Err() == nil {
		g, ops := w.next()
		if g == nil {
			select {
			case <-w.wake:
			case <-ctx.Done():
			}
			continue
		}
		for _, op := range ops {
			g.extend(op.Append(g.data))
		}
		out, err := commitAll(ctx, commit, g.entries())
		if err != nil {
			return
		}
		committed(out, g.posts)
		for i, op := range ops {
			op.progress.record(out.Events[i].Found)
		}
		w.recycle(g)
	}
}

// commitAll commits every entry and joins their outcomes. It fails only when ctx ends.
//
// Skipping an entry would break the order, so it tries again after an error.
// That applies nothing twice: an attempt whose outcome is unknown has cost this
// node its term, and the state accepts the entry in no other.
func commitAll(ctx context.Context, commit CommitFunc, entries [][]byte) (mailbox.Outcome, error) {
	var all mailbox.Outcome
	for {
		outcomes, err := commit(entries)
		for _, out := range outcomes {
			all.Posts = append(all.Posts, out.Posts...)
			all.Events = append(all.Events, out.Events...)
			all.Grown = append(all.Grown, out.Grown...)
			all.Arrivals = append(all.Arrivals, out.Arrivals...)
			all.Unholds = append(all.Unholds, out.Unholds...)
		}
		entries = entries[len(outcomes):]
		if err == nil || len(entries) == 0 {
			return all, nil
		}
		if !wait.Sleep(ctx, commitRetryDelay) {
			return all, ctx.Err()
		}
	}
}

// next takes the oldest group of posts and the operations to commit with it.
// The group is nil if there is nothing to commit.
func (w *Writer) next() (*group, []queuedOp) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(len(w.ops), groupOps)
	ops := w.ops[:n:n]
	w.ops = w.ops[n:]
	g := w.groups.PopFront()
	if g == nil && n > 0 {
		g = w.newGroup()
	}
	return g, ops
}

// newGroup returns an empty group. w.mu must be held.
func (w *Writer) newGroup() *group {
	g := w.spare
	w.spare = nil
	if g == nil {
		g = new(group)
	}
	return g
}

// recycle keeps a committed group as the spare, unless a large post has made its buffer huge.
func (w *Writer) recycle(g *group) {
	if cap(g.data) > 4*groupBytes {
		return
	}
	clear(g.posts)
	g.data, g.ends, g.posts = g.data[:0], g.ends[:0], g.posts[:0]
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spare = g
}

// extend takes g.data with one more post or operation appended.
func (g *group) extend(data []byte) {
	g.data = data
	g.ends = append(g.ends, len(data))
}

// entries cuts the group into the commands of its log entries.
func (g *group) entries() [][]byte {
	var entries [][]byte
	start := 0
	for i, end := range g.ends {
		left := len(g.ends) - 1 - i
		if left == 0 || left <= tailEntries && len(g.data) > tailFrom || g.ends[i+1]-start > entryBytes {
			entries = append(entries, g.data[start:end])
			start = end
		}
	}
	return entries
}

// record counts one committed operation. p may be nil.
func (p *progress) record(found bool) {
	if p == nil {
		return
	}
	if found {
		p.found++
	}
	p.left--
	if p.left == 0 {
		close(p.done)
	}
}
