package calls

import (
	"container/heap"
	"math"
	"time"
)

// A list is a queue whose nodes live inside its items, so that joining and
// leaving it allocate nothing.
type list[T any] struct {
	head, tail *node[T]
	len        int
}

type node[T any] struct {
	prev, next *node[T]
	item       *T
}

func (l *list[T]) push(n *node[T], item *T) {
	*n = node[T]{prev: l.tail, item: item}
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
	l.len++
}

func (l *list[T]) remove(n *node[T]) {
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = node[T]{}
	l.len--
}

// first returns the oldest item, or nil.
func (l *list[T]) first() *T {
	if l.head == nil {
		return nil
	}
	return l.head.item
}

// Never is later than every deadline.
const Never = time.Duration(math.MaxInt64)

// A schedule orders alarms by time. Like a list's nodes, they live inside their items.
type schedule[T any] []*alarm[T]

type alarm[T any] struct {
	at    time.Duration
	index int
	item  *T // nil while it is not in a schedule
}

func (s *schedule[T]) set(a *alarm[T], item *T, at time.Duration) {
	a.at = at
	if a.item != nil {
		heap.Fix(s, a.index)
		return
	}
	a.item = item
	heap.Push(s, a)
}

func (s *schedule[T]) remove(a *alarm[T]) {
	heap.Remove(s, a.index)
	a.item = nil
}

func (s schedule[T]) next() time.Duration {
	if len(s) == 0 {
		return Never
	}
	return s[0].at
}

// due returns an item whose time has come, or nil. It stays in the schedule.
func (s schedule[T]) due(now time.Duration) *T {
	if s.next() > now {
		return nil
	}
	return s[0].item
}

func (s schedule[T]) Len() int           { return len(s) }
func (s schedule[T]) Less(i, j int) bool { return s[i].at < s[j].at }

func (s schedule[T]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *schedule[T]) Push(x any) {
	a := x.(*alarm[T])
	a.index = len(*s)
	*s = append(*s, a)
}

func (s *schedule[T]) Pop() any {
	last := len(*s) - 1
	a := (*s)[last]
	(*s)[last] = nil
	*s = (*s)[:last]
	return a
}

// before reports whether MessageId a was given out before b. They wrap, so only
// a quarter of their range counts: an id further back than that has outlived
// every memory of it, and is taken for a new one.
func before(a, b uint32) bool { return a != b && b-a < 1<<30 }
