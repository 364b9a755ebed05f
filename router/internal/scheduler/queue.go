package scheduler

import "sync"

// A fairQueue holds calls that wait for credit. It takes the calling apps in
// turn, an app's sessions in turn, and a session's calls in order.
type fairQueue struct {
	turns    list[*appQueue]
	apps     map[*app]*appQueue
	sessions map[*Session]*sessionQueue
}

// An appQueue or a sessionQueue exists only while it has calls.
type appQueue struct {
	turn  node[*appQueue]
	turns list[*sessionQueue]
	queue *fairQueue
}

type sessionQueue struct {
	turn  node[*sessionQueue]
	calls list[*call]
	app   *appQueue
}

var (
	appQueues     = sync.Pool{New: func() any { return new(appQueue) }}
	sessionQueues = sync.Pool{New: func() any { return new(sessionQueue) }}
)

func (q *fairQueue) empty() bool { return q.turns.first == nil }

func (q *fairQueue) push(c *call) {
	if q.apps == nil {
		q.apps, q.sessions = make(map[*app]*appQueue), make(map[*Session]*sessionQueue)
	}
	sq := q.sessions[c.caller]
	if sq == nil {
		aq := q.apps[c.caller.app]
		if aq == nil {
			aq = appQueues.Get().(*appQueue)
			aq.turn.value, aq.queue = aq, q
			q.apps[c.caller.app] = aq
			q.turns.pushBack(&aq.turn)
		}
		sq = sessionQueues.Get().(*sessionQueue)
		sq.turn.value, sq.app = sq, aq
		q.sessions[c.caller] = sq
		aq.turns.pushBack(&sq.turn)
	}
	sq.calls.pushBack(&c.node)
	c.queue = sq
}

// pop returns the call whose turn it is, or nil.
func (q *fairQueue) pop() *call {
	if q.empty() {
		return nil
	}
	aq := q.turns.first.value
	sq := aq.turns.first.value
	q.turns.moveToBack(&aq.turn)
	aq.turns.moveToBack(&sq.turn)
	c := sq.calls.first.value
	c.unlink()
	return c
}

func (q *fairQueue) drainTo(l *list[*call]) {
	for c := q.pop(); c != nil; c = q.pop() {
		l.pushBack(&c.node)
	}
}

// unlink takes the call out of whichever list or queue it is in.
func (c *call) unlink() {
	c.node.remove()
	sq := c.queue
	c.queue = nil
	if sq == nil || sq.calls.first != nil {
		return
	}
	aq, q := sq.app, sq.app.queue
	sq.turn.remove()
	delete(q.sessions, c.caller)
	*sq = sessionQueue{}
	sessionQueues.Put(sq)
	if aq.turns.first == nil {
		aq.turn.remove()
		delete(q.apps, c.caller.app)
		*aq = appQueue{}
		appQueues.Put(aq)
	}
}
