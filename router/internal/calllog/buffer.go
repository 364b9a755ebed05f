package calllog

import (
	"container/heap"

	"github.com/soe-router/soe/internal/list"
)

// A buffer keeps a bounded number of records, in groups. When it is full it drops the oldest
// record of the largest group. So a flood of one kind of call pushes out its own records, and
// a rare failure stays.
type buffer struct {
	limit, size int
	groups      map[groupKey]*group
	largest     groupHeap
}

// A groupKey is what the records of a group have in common.
type groupKey struct {
	route Route
	class string
}

// A group exists only while it has records.
type group struct {
	key     groupKey
	records list.List[keptEntry] // the oldest first
	index   int                  // in buffer.largest
}

type keptEntry struct {
	entry
	node list.Node[keptEntry]
}

func (b *buffer) add(key groupKey, e entry) {
	if b.size == b.limit {
		b.dropOne()
	}
	b.size++
	kept := &keptEntry{entry: e}
	if g := b.groups[key]; g != nil {
		g.records.PushBack(&kept.node, kept)
		heap.Fix(&b.largest, g.index)
		return
	}
	if b.groups == nil {
		b.groups = make(map[groupKey]*group)
	}
	g := &group{key: key}
	g.records.PushBack(&kept.node, kept)
	b.groups[key] = g
	heap.Push(&b.largest, g)
}

func (b *buffer) dropOne() {
	g := b.largest[0]
	g.records.PopFront()
	b.size--
	if g.records.Len() > 0 {
		heap.Fix(&b.largest, 0)
		return
	}
	heap.Pop(&b.largest)
	delete(b.groups, g.key)
}

// appendTo appends all records, in no order.
func (b *buffer) appendTo(dst []*entry) []*entry {
	for _, g := range b.largest {
		for kept := range g.records.All {
			dst = append(dst, &kept.entry)
		}
	}
	return dst
}

// A groupHeap implements heap.Interface. The largest group is first, and of those that are
// equally large the one with the oldest record.
type groupHeap []*group

func (h groupHeap) Len() int { return len(h) }

func (h groupHeap) Less(i, j int) bool {
	x, y := &h[i].records, &h[j].records
	if x.Len() != y.Len() {
		return x.Len() > y.Len()
	}
	return x.Len() > 0 && x.Front().sequence < y.Front().sequence
}

func (h groupHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *groupHeap) Push(x any) {
	g := x.(*group)
	g.index, *h = len(*h), append(*h, g)
}

func (h *groupHeap) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return g
}
