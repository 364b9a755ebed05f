// Package list is an intrusive doubly linked list. Each item holds its own
// Node, so adding and removing an item allocates nothing, and an item can be
// removed without a search. Nothing here is safe for concurrent use.
package list

// A List is a sequence of items of type T. The zero value is empty. A list
// must not be copied while it has items, because their nodes point to it.
type List[T any] struct {
	front, back *Node[T]
	len         int
}

// A Node is the field through which an item is in a list. It is in at most one
// list at a time. The zero value is in none.
type Node[T any] struct {
	prev, next *Node[T]
	list       *List[T]
	item       *T
}

// Len returns the number of items.
func (l *List[T]) Len() int { return l.len }

// Front returns the first item, or nil.
func (l *List[T]) Front() *T { return l.front.itemOrNil() }

// Back returns the last item, or nil.
func (l *List[T]) Back() *T { return l.back.itemOrNil() }

// PushFront adds item at the front. n is the item's node, and must be in no list.
func (l *List[T]) PushFront(n *Node[T], item *T) { l.InsertAfter(nil, n, item) }

// PushBack adds item at the back. n is the item's node, and must be in no list.
func (l *List[T]) PushBack(n *Node[T], item *T) { l.InsertAfter(l.back, n, item) }

// InsertAfter adds item behind the node at, or at the front if at is nil. n is
// the item's node, and must be in no list.
func (l *List[T]) InsertAfter(at, n *Node[T], item *T) {
	n.list, n.prev, n.item = l, at, item
	if at == nil {
		n.next, l.front = l.front, n
	} else {
		n.next, at.next = at.next, n
	}
	if n.next == nil {
		l.back = n
	} else {
		n.next.prev = n
	}
	l.len++
}

// MoveToBack makes item the last of l, whichever list it was in, if any.
func (l *List[T]) MoveToBack(n *Node[T], item *T) {
	n.Remove()
	l.PushBack(n, item)
}

// PopFront removes the first item and returns it, or returns nil.
func (l *List[T]) PopFront() *T {
	n := l.front
	if n == nil {
		return nil
	}
	n.Remove()
	return n.item
}

// TakeAll moves every item of another list to the back of l, in order.
func (l *List[T]) TakeAll(from *List[T]) {
	for from.front != nil {
		l.MoveToBack(from.front, from.front.item)
	}
}

// All yields the items from front to back. The body of the loop may remove the
// item that it was given, but no other.
func (l *List[T]) All(yield func(*T) bool) {
	for n := l.front; n != nil; {
		next := n.next
		if !yield(n.item) {
			return
		}
		n = next
	}
}

// List returns the list that the node is in, or nil.
func (n *Node[T]) List() *List[T] { return n.list }

// Next returns the item behind the node, or nil.
func (n *Node[T]) Next() *T { return n.next.itemOrNil() }

// Prev returns the item before the node, or nil.
func (n *Node[T]) Prev() *T { return n.prev.itemOrNil() }

// Remove takes the node out of its list. It does nothing if the node is in none.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.list = nil, nil, nil
	l.len--
}

func (n *Node[T]) itemOrNil() *T {
	if n == nil {
		return nil
	}
	return n.item
}
