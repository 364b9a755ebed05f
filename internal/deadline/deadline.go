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
type Heap[T any] struct{ entries entries[T] }

// An Entry is the field through which an item is in a heap. It is in at most
// one heap at a time. The zero value is in none.
type Entry[T any] struct {
	at    time.Duration
	index int
	item  *T // nil while the entry is in no heap
}

// At returns the entry's deadline, or Never if it is in no heap.
func (e *Entry[T]) At() time.Duration {
	if e.item == nil {
		return Never
	}
	return e.at
}

// Len returns the number of items.
func (h *Heap[T]) Len() int { return len(h.entries) }

// Set gives item a deadline, and adds it if it is not in the heap. e is the item's entry.
func (h *Heap[T]) Set(e *Entry[T], item *T, at time.Duration) {
	e.at = at
	if e.item != nil {
		heap.Fix(&h.entries, e.index)
		return
	}
	e.item = item
	heap.Push(&h.entries, e)
}

// Remove takes an entry out of the heap. It does nothing if the entry is in none.
func (h *Heap[T]) Remove(e *Entry[T]) {
	if e.item != nil {
		heap.Remove(&h.entries, e.index)
		e.item = nil
	}
}

// Next returns the earliest deadline, or Never.
func (h *Heap[T]) Next() time.Duration {
	if len(h.entries) == 0 {
		return Never
	}
	return h.entries[0].at
}

// Due returns the item with the earliest deadline if that is not after now, or
// else nil. The item stays in the heap until it is removed.
func (h *Heap[T]) Due(now time.Duration) *T {
	if len(h.entries) == 0 || h.entries[0].at > now {
		return nil
	}
	return h.entries[0].item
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
