package mailstore

import (
	"encoding/binary"
	"errors"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

// tablesName names both the bucket and the key of the tables.
var tablesName = []byte("tables")

// A transaction is a mailbox.Reader, and a mailbox.Writer too if tx is writable.
type transaction struct {
	tx *bbolt.Tx
	// The bucket of the queue last used is kept, since reads and writes come in runs.
	queue  string
	bucket *bbolt.Bucket
	// So is that of the index last used, since reads of the two alternate.
	index       string
	indexBucket *bbolt.Bucket
}

func key(seq uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), seq) }

// find returns a queue's bucket, or nil.
func (t *transaction) find(queue string) *bbolt.Bucket {
	if t.queue != queue {
		t.queue, t.bucket = queue, t.tx.Bucket([]byte(queue))
	}
	return t.bucket
}

// ensure returns a queue's bucket for writing, which it makes if there is none.
func (t *transaction) ensure(queue string) (*bbolt.Bucket, error) {
	if t.find(queue) == nil {
		b, err := t.tx.CreateBucket([]byte(queue))
		if err != nil {
			return nil, err
		}
		t.bucket = b
	}
	// Keys only grow, so a page needs no room for later inserts.
	t.bucket.FillPercent = 1
	return t.bucket, nil
}

func (t *transaction) Tables() (data []byte, found bool) {
	b := t.tx.Bucket(tablesName)
	if b == nil {
		return nil, false
	}
	return b.Get(tablesName), true
}

func (t *transaction) Get(queue string, seq uint64) []byte {
	b := t.find(queue)
	if b == nil {
		return nil
	}
	return b.Get(key(seq))
}

func (t *transaction) Scan(queue string, from uint64, use func(seq uint64, record []byte) bool) {
	b := t.find(queue)
	if b == nil {
		return
	}
	c := b.Cursor()
	for k, record := c.Seek(key(from)); k != nil; k, record = c.Next() {
		more := use(binary.BigEndian.Uint64(k), record)
		if !more {
			return
		}
	}
}

// findIndex returns an index's bucket, or nil.
func (t *transaction) findIndex(index string) *bbolt.Bucket {
	if t.index != index {
		t.index, t.indexBucket = index, t.tx.Bucket([]byte(index))
	}
	return t.indexBucket
}

func (t *transaction) Lookup(index, key string) []byte {
	b := t.findIndex(index)
	if b == nil {
		return nil
	}
	return b.Get([]byte(key))
}

func (t *transaction) Range(index, from string, use func(key string, value []byte) bool) {
	b := t.findIndex(index)
	if b == nil {
		return
	}
	c := b.Cursor()
	for k, value := c.Seek([]byte(from)); k != nil; k, value = c.Next() {
		more := use(string(k), value)
		if !more {
			return
		}
	}
}

func (t *transaction) Close() { _ = t.tx.Rollback() } // it fails only if it has ended

func (t *transaction) PutTables(data []byte) error {
	b, err := t.tx.CreateBucketIfNotExists(tablesName)
	if err != nil {
		return err
	}
	return b.Put(tablesName, data)
}

func (t *transaction) Put(queue string, seq uint64, record []byte) error {
	b, err := t.ensure(queue)
	if err != nil {
		return err
	}
	return b.Put(key(seq), record)
}

func (t *transaction) Delete(queue string, seq uint64) error {
	b, err := t.ensure(queue)
	if err != nil {
		return err
	}
	return b.Delete(key(seq))
}

func (t *transaction) Set(index, key string, value []byte) (err error) {
	if t.findIndex(index) == nil {
		t.indexBucket, err = t.tx.CreateBucket([]byte(index))
		if err != nil {
			return err
		}
	}
	if value == nil {
		return t.indexBucket.Delete([]byte(key))
	}
	return t.indexBucket.Put([]byte(key), value)
}

func (t *transaction) DeleteQueue(queue string) error {
	*t = transaction{tx: t.tx}
	if err := t.tx.DeleteBucket([]byte(queue)); !errors.Is(err, berrors.ErrBucketNotFound) {
		return err
	}
	return nil
}
