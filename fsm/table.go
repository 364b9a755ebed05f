package fsm

import (
	"iter"

	"github.com/google/btree"
)

// tableDegree keeps nodes small, because a write copies each node on its path.
const tableDegree = 8

// A table is a sorted map that can be cloned in constant time. A clone shares
// its nodes with the original until either is written to.
//
// It is an interface so that the B-tree is no part of this package's exported types. Go compiles
// each generic type that those refer to again in every package that uses them, at any depth.
// For the tables of a Snapshot that would be half the time of building the tests.
type table[K, V any] interface {
	// clone may run while others read the table, but not during a write or another clone.
	clone() table[K, V]
	len() int
	put(key K, value V)
	delete(key K)
	// get returns the zero value for a missing key.
	get(key K) V
	// all yields the values in order of key.
	all() iter.Seq[V]
	// between yields the values from the key first up to, and without, the key end.
	between(first, end K) iter.Seq[V]
	// first returns the value of the lowest key that is not below key, or else the zero value.
	first(key K) V
}

// A treeTable is the only kind of table.
type treeTable[K, V any] struct {
	tree *btree.BTreeG[row[K, V]]
}

type row[K, V any] struct {
	key   K
	value V
}

func newTable[K, V any](compare func(a, b K) int) table[K, V] {
	return treeTable[K, V]{btree.NewG(tableDegree, func(a, b row[K, V]) bool { return compare(a.key, b.key) < 0 })}
}

func (t treeTable[K, V]) clone() table[K, V] { return treeTable[K, V]{t.tree.Clone()} }

func (t treeTable[K, V]) len() int           { return t.tree.Len() }
func (t treeTable[K, V]) put(key K, value V) { t.tree.ReplaceOrInsert(row[K, V]{key, value}) }
func (t treeTable[K, V]) delete(key K)       { t.tree.Delete(row[K, V]{key: key}) }

func (t treeTable[K, V]) get(key K) V {
	found, _ := t.tree.Get(row[K, V]{key: key})
	return found.value
}

func (t treeTable[K, V]) all() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Ascend(func(r row[K, V]) bool { return yield(r.value) })
	}
}

func (t treeTable[K, V]) between(first, end K) iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.AscendRange(row[K, V]{key: first}, row[K, V]{key: end}, func(r row[K, V]) bool { return yield(r.value) })
	}
}

func (t treeTable[K, V]) first(key K) (value V) {
	t.tree.AscendGreaterOrEqual(row[K, V]{key: key}, func(r row[K, V]) bool {
		value = r.value
		return false
	})
	return value
}
