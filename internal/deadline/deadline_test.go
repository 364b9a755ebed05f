package deadline

import (
	"math/rand/v2"
	"testing"
	"time"
)

type item struct{ entry Entry[item] }

func TestTheEarliestItemIsDueFirst(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h Heap[item]
	var items [20]item
	want := map[*item]time.Duration{}
	for range 5000 {
		it := &items[random.IntN(len(items))]
		if random.IntN(3) == 0 {
			h.Remove(&it.entry)
			delete(want, it)
			if it.entry.At() != Never {
				t.Fatal("a removed entry still has a deadline")
			}
		} else {
			want[it] = time.Duration(random.IntN(50))
			h.Set(&it.entry, it, want[it])
		}
		earliest := Never
		for _, at := range want {
			earliest = min(earliest, at)
		}
		if h.Len() != len(want) || h.Next() != earliest || h.Due(earliest-1) != nil {
			t.Fatalf("the heap has %d items from %v on, want %d from %v on", h.Len(), h.Next(), len(want), earliest)
		}
		if due := h.Due(earliest); len(want) > 0 && (due == nil || want[due] != earliest || due.entry.At() != earliest) {
			t.Fatalf("at %v the due item is %+v", earliest, due)
		}
	}
}

func TestAnEmptyHeapHasNothingDueAndNothingAllocates(t *testing.T) {
	var h Heap[item]
	it := new(item)
	allocs := testing.AllocsPerRun(10, func() {
		h.Set(&it.entry, it, 2)
		h.Set(&it.entry, it, 1)
		h.Remove(&it.entry)
	})
	if allocs != 0 || h.Due(Never) != nil || h.Next() != Never {
		t.Errorf("%v allocations, and the next deadline is %v", allocs, h.Next())
	}
}
