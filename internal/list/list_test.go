package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type item struct{ node Node[item] }

// check compares a list with a slice, in both directions.
func check(t *testing.T, l *List[item], want []*item) {
	t.Helper()
	var backward []*item
	for it := l.Back(); it != nil; it = it.node.Prev() {
		backward = append(backward, it)
	}
	slices.Reverse(backward)
	var forward []*item
	for it := l.Front(); it != nil; it = it.node.Next() {
		forward = append(forward, it)
		if it.node.List() != l {
			t.Fatal("a node does not know its list")
		}
	}
	if l.Len() != len(want) || !slices.Equal(forward, want) || !slices.Equal(backward, want) || !slices.Equal(slices.Collect(l.All), want) {
		t.Fatalf("the list has %d items, forward %p and backward %p; want %p", l.Len(), forward, backward, want)
	}
}

func TestTwoListsBehaveLikeTwoSlices(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var items [8]item
	var lists [2]List[item]
	var want [2][]*item
	for range 5000 {
		it, i := &items[random.IntN(len(items))], random.IntN(2)
		l := &lists[i]
		for j := range want {
			want[j] = slices.DeleteFunc(want[j], func(other *item) bool { return other == it })
		}
		if random.IntN(4) == 0 {
			l.MoveToBack(&it.node, it)
			check(t, l, append(want[i], it))
		}
		it.node.Remove()
		switch op := random.IntN(8); {
		case op == 0:
			l.TakeAll(&lists[1-i])
			want[i], want[1-i] = append(want[i], want[1-i]...), nil
		case op == 1 && len(want[i]) > 0:
			if got := l.PopFront(); got != want[i][0] || got.node.List() != nil {
				t.Fatal("PopFront did not remove the first item")
			}
			want[i] = want[i][1:]
		case op < 4 && len(want[i]) > 0:
			at := random.IntN(len(want[i]))
			l.InsertAfter(&want[i][at].node, &it.node, it)
			want[i] = slices.Insert(want[i], at+1, it)
		case op < 6:
			l.PushFront(&it.node, it)
			want[i] = slices.Insert(want[i], 0, it)
		default:
			l.PushBack(&it.node, it)
			want[i] = append(want[i], it)
		}
		check(t, &lists[0], want[0])
		check(t, &lists[1], want[1])
	}
}

func TestALoopMayRemoveItsItemAndNothingAllocates(t *testing.T) {
	var l List[item]
	items := make([]item, 3)
	allocs := testing.AllocsPerRun(10, func() {
		for i := range items {
			l.PushBack(&items[i].node, &items[i])
		}
		for it := range l.All {
			it.node.Remove()
		}
	})
	check(t, &l, nil)
	if allocs != 0 || l.PopFront() != nil {
		t.Errorf("%v allocations, or the empty list has a first item", allocs)
	}
}
