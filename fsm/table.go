package fsm

import (
	"iter"

	"github.com/google/btree"
)

// tableDegree keeps nodes small, because a write copies each node on its path.
const tableDegree = 8

// A table is a sorted map that can be cloned in constant time. A clone shares
// its nodes with the original until either is written to.
type table[K, V any] struct {
	tree *btree.BTreeG[row[K, V]]
}

type row[K, V any] struct {
	key   K
	value V
}

func newTable[K, V any](compare func(a, b K) int) table[K, V] {
	return table[K, V]{btree.NewG(tableDegree, func(a, b row[K, V]) bool { return compare(a.key, b.key) < 0 })}
}

// clone may run while others read the table, but not during a write or another clone.
func (t table[K, V]) clone() table[K, V] { return table[K, V]{t.tree.Clone()} }

func (t table[K, V]) len() int           { return t.tree.Len() }
func (t table[K, V]) put(key K, value V) { t.tree.ReplaceOrInsert(row[K, V]{key, value}) }
func (t table[K, V]) delete(key K)       { t.tree.Delete(row[K, V]{key: key}) }

// get returns the zero value for a missing key.
func (t table[K, V]) get(key K) V {
	found, _ := t.tree.Get(row[K, V]{key: key})
	return found.value
}

// all yields the values in order of key.
func (t table[K, V]) all() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Ascend(func(r row[K, V]) bool { return yield(r.value) })
	}
}

// between yields the values from the key first up to, and without, the key end.
func (t table[K, V]) between(first, end K) iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.AscendRange(row[K, V]{key: first}, row[K, V]{key: end}, func(r row[K, V]) bool { return yield(r.value) })
	}
}

// first returns the value of the lowest key that is not below key, or else the zero value.
func (t table[K, V]) first(key K) (value V) {
	t.tree.AscendGreaterOrEqual(row[K, V]{key: key}, func(r row[K, V]) bool {
		value = r.value
		return false
	})
	return value
}
