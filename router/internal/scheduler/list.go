package scheduler

// A list is doubly linked through nodes that its members embed, so that
// joining and leaving one allocates nothing.
type list[T any] struct {
	first, last *node[T]
}

// A node is in at most one list.
type node[T any] struct {
	prev, next *node[T]
	list       *list[T]
	value      T
}

func (l *list[T]) pushBack(n *node[T]) { l.insertAfter(l.last, n) }

// insertAfter puts n behind at, or first if at is nil.
func (l *list[T]) insertAfter(at, n *node[T]) {
	n.list, n.prev = l, at
	if at == nil {
		n.next, l.first = l.first, n
	} else {
		n.next, at.next = at.next, n
	}
	if n.next == nil {
		l.last = n
	} else {
		n.next.prev = n
	}
}

// remove takes n out of its list, if it is in one, and returns its value.
func (n *node[T]) remove() T {
	l := n.list
	if l == nil {
		return n.value
	}
	if n.prev == nil {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.list = nil, nil, nil
	return n.value
}

// moveToBack makes n the last of l, wherever it was.
func (l *list[T]) moveToBack(n *node[T]) {
	n.remove()
	l.pushBack(n)
}

func (l *list[T]) takeAll(from *list[T]) {
	for from.first != nil {
		l.moveToBack(from.first)
	}
}

// all yields each value. The loop's body may remove the one that it was given.
func (l *list[T]) all(yield func(T) bool) {
	for n := l.first; n != nil; {
		next := n.next
		if !yield(n.value) {
			return
		}
		n = next
	}
}

func (l *list[T]) len() (n int) {
	for range l.all {
		n++
	}
	return n
}
