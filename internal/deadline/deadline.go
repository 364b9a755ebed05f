// Package deadline is an intrusive heap of items ordered by time. Each item
// holds its own Entry, so it can be rescheduled or removed without a search or
// an allocation. The package has no clock: a time is a duration since any
// fixed moment. Nothing here is safe for concurrent use.
package deadline

import (
	"container/heap"
	"math"
	"time"
)

// Never is later than every deadline.
const Never = time.Duration(math.MaxInt64)

// A Heap orders items of type T by deadline. Items with equal deadlines come in
// no particular order. The zero value is empty.
//
// Calls with one timeout come in the order of their deadlines. Such items are kept in
// a list, where adding and removing one takes constant time.
type Heap[T any] struct {
	first, last *Entry[T]  // the list, in order of deadline
	listed      int        // its length
	entries     entries[T] // the items that came out of order
}

// An Entry is the field through which an item is in a heap. It is in at most
// one heap at a time. The zero value is in none.
type Entry[T any] struct {
	at             time.Duration
	index          int       // in Heap.entries, or inList
	item           *T        // nil while the entry is in no heap
	previous, next *Entry[T] // in the list
}

const inList = -1

// At returns the entry's deadline, or Never if it is in no heap.
func (e *Entry[T]) At() time.Duration {
	if e == nil || e.item == nil {
		return Never
	}
	return e.at
}

// Len returns the number of items.
func (h *Heap[T]) Len() int { return h.listed + len(h.entries) }

// Set gives item a deadline, and adds it if it is not in the heap. e is the item's entry.
func (h *Heap[T]) Set(e *Entry[T], item *T, at time.Duration) {
	h.Remove(e)
	e.at, e.item = at, item
	switch {
	case h.last == nil:
		h.first = e
	case at >= h.last.at:
		h.last.next = e
	default:
		heap.Push(&h.entries, e)
		return
	}
	e.index, e.previous, h.last = inList, h.last, e
	h.listed++
}

// Remove takes an entry out of the heap. It does nothing if the entry is in none.
func (h *Heap[T]) Remove(e *Entry[T]) {
	switch {
	case e.item == nil:
	case e.index == inList:
		h.unlink(e)
	default:
		heap.Remove(&h.entries, e.index)
	}
	e.item = nil
}

func (h *Heap[T]) unlink(e *Entry[T]) {
	if e.previous != nil {
		e.previous.next = e.next
	} else {
		h.first = e.next
	}
	if e.next != nil {
		e.next.previous = e.previous
	} else {
		h.last = e.previous
	}
	e.previous, e.next = nil, nil
	h.listed--
}

// earliest returns the entry with the earliest deadline, or nil.
func (h *Heap[T]) earliest() *Entry[T] {
	if len(h.entries) > 0 && (h.first == nil || h.entries[0].at < h.first.at) {
		return h.entries[0]
	}
	return h.first
}

// Next returns the earliest deadline, or Never.
func (h *Heap[T]) Next() time.Duration { return h.earliest().At() }

// Due returns the item with the earliest deadline if that is not after now, or
// else nil. The item stays in the heap until it is removed.
func (h *Heap[T]) Due(now time.Duration) *T {
	if e := h.earliest(); e != nil && e.at <= now {
		return e.item
	}
	return nil
}

// entries implements heap.Interface, and keeps each entry's index up to date.
type entries[T any] []*Entry[T]

func (s *entries[T]) Len() int           { return len(*s) }
func (s *entries[T]) Less(i, j int) bool { return (*s)[i].at < (*s)[j].at }

func (s *entries[T]) Swap(i, j int) {
	all := *s
	all[i], all[j] = all[j], all[i]
	all[i].index, all[j].index = i, j
}

func (s *entries[T]) Push(x any) {
	e := x.(*Entry[T])
	e.index = len(*s)
	*s = append(*s, e)
}

func (s *entries[T]) Pop() any {
	last := len(*s) - 1
	e := (*s)[last]
	(*s)[last] = nil
	*s = (*s)[:last]
	return e
}
