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

func (t *transaction) DeleteQueue(queue string) error {
	t.queue, t.bucket = "", nil
	if err := t.tx.DeleteBucket([]byte(queue)); !errors.Is(err, berrors.ErrBucketNotFound) {
		return err
	}
	return nil
}
