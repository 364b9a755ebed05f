package mailbox

import "github.com/google/btree"

// An index is an ordered map that lives in the storage, seen through the changes
// that are not yet written. So its size costs no memory.
type index struct {
	name    string // in the storage
	changes *btree.BTreeG[indexChange]
	// generation counts the flushes that have begun.
	generation uint64
}

// An indexChange is the latest state of one key.
type indexChange struct {
	key        string
	value      []byte // nil for a key that was removed
	generation uint64 // the index's, when the change was made
	// added says that the storage lacked the key when that generation began.
	added bool
}

func newChanges() *btree.BTreeG[indexChange] {
	return btree.NewG(16, func(a, b indexChange) bool { return a.key < b.key })
}

// set gives a key a value, or removes it if the value is nil. existed says whether the
// index had the key. It returns the change in unwritten bytes.
func (x *index) set(key string, value []byte, existed bool) int {
	change := indexChange{key: key, value: value, generation: x.generation, added: !existed}
	if last, found := x.changes.Get(change); found {
		change.added = last.added && last.generation == x.generation
	}
	if change.added && value == nil {
		x.changes.Delete(change)
		return 0
	}
	x.changes.ReplaceOrInsert(change)
	return len(key) + len(value) + changeOverhead
}

// get returns nil if the index lacks the key.
func (x *index) get(r *reader, key string) []byte {
	if change, found := x.changes.Get(indexChange{key: key}); found {
		return change.value
	}
	if view := r.open(); view != nil {
		return view.Lookup(x.name, key)
	}
	return nil
}

// ascend passes the keys to use in order, starting at from, until use returns false.
func (x *index) ascend(r *reader, from string, use func(key string, value []byte) bool) {
	more := true
	// passChanges passes on the changes from the key from up to last, and reports whether last has one.
	passChanges := func(last string, bounded bool) (changed bool) {
		x.changes.AscendGreaterOrEqual(indexChange{key: from}, func(c indexChange) bool {
			if bounded && c.key > last {
				return false
			}
			changed = c.key == last
			more = c.value == nil || use(c.key, c.value)
			return more
		})
		return changed
	}
	if view := r.open(); view != nil {
		view.Range(x.name, from, func(key string, value []byte) bool {
			changed := passChanges(key, true)
			if more && !changed {
				more = use(key, value)
			}
			from = key + "\x00"
			return more
		})
	}
	if more {
		passChanges("", false)
	}
}

// An indexFlush is a copy of an index's unwritten changes.
type indexFlush struct {
	index   *index
	changes *btree.BTreeG[indexChange]
}

func (x *index) beginFlush() indexFlush {
	x.generation++
	return indexFlush{x, x.changes.Clone()}
}

func (f indexFlush) write(w Writer) (err error) {
	f.changes.Ascend(func(c indexChange) bool {
		err = w.Set(f.index.name, c.key, c.value)
		return err == nil
	})
	return err
}

// endFlush keeps only the changes made since the last flush began.
func (x *index) endFlush() {
	kept := newChanges()
	x.changes.Ascend(func(c indexChange) bool {
		if c.generation == x.generation {
			kept.ReplaceOrInsert(c)
		}
		return true
	})
	x.changes = kept
}
