package mailbox

import "github.com/google/btree"

// restoredRecords are the records that have returned to an old place in their queue, and
// that the storage lacks. The zero value is empty.
type restoredRecords struct{ tree *btree.BTreeG[numberedRecord] }

type numberedRecord struct {
	seq    uint64
	record record
}

func (x *restoredRecords) put(seq uint64, r record) {
	if x.tree == nil {
		x.tree = btree.NewG(16, func(a, b numberedRecord) bool { return a.seq < b.seq })
	}
	x.tree.ReplaceOrInsert(numberedRecord{seq, r})
}

// get returns nil if there is no record with the number.
func (x *restoredRecords) get(seq uint64) record {
	if x.tree == nil {
		return nil
	}
	found, _ := x.tree.Get(numberedRecord{seq: seq})
	return found.record
}

func (x *restoredRecords) remove(seq uint64) {
	if x.tree == nil {
		return
	}
	x.tree.Delete(numberedRecord{seq: seq})
	if x.tree.Len() == 0 {
		x.tree = nil
	}
}

// scan passes the records numbered from from and below end to use, in order. It reports
// whether use has returned true for all.
func (x *restoredRecords) scan(from, end uint64, use func(uint64, record) bool) bool {
	more := true
	if x.tree != nil {
		x.tree.AscendRange(numberedRecord{seq: from}, numberedRecord{seq: end}, func(r numberedRecord) bool {
			more = use(r.seq, r.record)
			return more
		})
	}
	return more
}

// clone returns a copy that can be read while x changes.
func (x *restoredRecords) clone() restoredRecords {
	if x.tree == nil {
		return restoredRecords{}
	}
	return restoredRecords{x.tree.Clone()}
}
