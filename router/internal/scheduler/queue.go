package scheduler

import (
	"sync"

	"github.com/soe-router/soe/internal/list"
)

// A fairQueue holds calls that wait for room at an instance. It goes round robin
// over the calling apps, and over the sessions of each. It takes a session's
// calls in order. So no app gets a larger share by sending more, or by opening
// more sessions.
type fairQueue struct {
	rotation list.List[appQueue] // the front is next
	apps     map[*app]*appQueue
	sessions map[*Session]*sessionQueue
}

// An appQueue is one calling app's part of a fairQueue. It exists only while it has calls.
type appQueue struct {
	node     list.Node[appQueue]
	rotation list.List[sessionQueue] // the front is next
	parent   *fairQueue
}

// A sessionQueue is one session's part of an appQueue. It exists only while it has calls.
type sessionQueue struct {
	node   list.Node[sessionQueue]
	calls  list.List[call]
	parent *appQueue
}

var (
	appQueuePool     = sync.Pool{New: func() any { return new(appQueue) }}
	sessionQueuePool = sync.Pool{New: func() any { return new(sessionQueue) }}
)

func (q *fairQueue) empty() bool { return q.rotation.Len() == 0 }

// push adds a call behind the others of its session, or ahead of them if it has priority.
func (q *fairQueue) push(c *call) {
	if q.apps == nil {
		q.apps, q.sessions = make(map[*app]*appQueue), make(map[*Session]*sessionQueue)
	}
	sq := q.sessions[c.caller]
	if sq == nil {
		aq := q.apps[c.caller.app]
		if aq == nil {
			aq = appQueuePool.Get().(*appQueue)
			aq.parent = q
			q.apps[c.caller.app] = aq
			q.rotation.PushBack(&aq.node, aq)
		}
		sq = sessionQueuePool.Get().(*sessionQueue)
		sq.parent = aq
		q.sessions[c.caller] = sq
		aq.rotation.PushBack(&sq.node, sq)
	}
	if c.priority {
		sq.calls.PushFront(&c.node, c)
	} else {
		sq.calls.PushBack(&c.node, c)
	}
	c.queue = sq
}

// pop removes and returns the call whose turn it is, or returns nil.
func (q *fairQueue) pop() *call {
	aq := q.rotation.Front()
	if aq == nil {
		return nil
	}
	sq := aq.rotation.Front()
	q.rotation.MoveToBack(&aq.node, aq)
	aq.rotation.MoveToBack(&sq.node, sq)
	c := sq.calls.Front()
	c.unlink()
	return c
}

// drainTo moves all calls to a list, in the order in which they would have left.
func (q *fairQueue) drainTo(l *list.List[call]) {
	for !q.empty() {
		c := q.pop()
		l.PushBack(&c.node, c)
	}
}

// unlink takes the call out of whichever list or queue it is in, and removes
// the parts of a fair queue that this leaves empty.
func (c *call) unlink() {
	c.node.Remove()
	sq := c.queue
	c.queue = nil
	if sq == nil || sq.calls.Len() > 0 {
		return
	}
	aq, q := sq.parent, sq.parent.parent
	sq.node.Remove()
	delete(q.sessions, c.caller)
	*sq = sessionQueue{}
	sessionQueuePool.Put(sq)
	if aq.rotation.Len() == 0 {
		aq.node.Remove()
		delete(q.apps, c.caller.app)
		*aq = appQueue{}
		appQueuePool.Put(aq)
	}
}
