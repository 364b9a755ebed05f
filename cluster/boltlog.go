package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// A boltLog is Raft's log and stable store in a bbolt file. An entry is kept
// under its index as CRC(4) Term(8) Type(1) Data, since bbolt has no checksums.
//
// bbolt rewrites a whole leaf to add a key to it, and a leaf has several entries
// however large they are. So a large entry gets a bucket of its own, and is
// written once instead of about four times, as it would be in raft-boltdb.
type boltLog struct{ db *bbolt.DB }

const (
	entryHead  = 13
	largeEntry = 2 << 10
)

var (
	logBucket, stableBucket = []byte("log"), []byte("stable")
	// Raft knows a missing key by this text.
	errNoKey = errors.New("not found")
)

func (l *boltLog) create() error {
	return l.db.Update(func(tx *bbolt.Tx) error {
		_, err1 := tx.CreateBucketIfNotExists(logBucket)
		_, err2 := tx.CreateBucketIfNotExists(stableBucket)
		return errors.Join(err1, err2)
	})
}

func (l *boltLog) view(bucket []byte, use func(*bbolt.Bucket) error) error {
	return l.db.View(inBucket(bucket, use))
}

func (l *boltLog) update(bucket []byte, use func(*bbolt.Bucket) error) error {
	return l.db.Update(inBucket(bucket, use))
}

func inBucket(name []byte, use func(*bbolt.Bucket) error) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		if b := tx.Bucket(name); b != nil {
			return use(b)
		}
		return errors.New("it is not the log of a node")
	}
}

func numberBytes(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value[4:])
}

func (l *boltLog) FirstIndex() (uint64, error) { return l.end((*bbolt.Cursor).First) }
func (l *boltLog) LastIndex() (uint64, error)  { return l.end((*bbolt.Cursor).Last) }

func (l *boltLog) end(seek func(*bbolt.Cursor) ([]byte, []byte)) (index uint64, err error) {
	err = l.view(logBucket, func(b *bbolt.Bucket) error {
		if key, _ := seek(b.Cursor()); key != nil {
			index = binary.BigEndian.Uint64(key)
		}
		return nil
	})
	return index, err
}

func (l *boltLog) GetLog(index uint64, entry *raft.Log) error {
	return l.view(logBucket, func(b *bbolt.Bucket) error {
		key := numberBytes(index)
		value := b.Get(key)
		if value == nil {
			own := b.Bucket(key)
			if own == nil {
				return raft.ErrLogNotFound
			}
			value = own.Get(key)
		}
		if len(value) < entryHead || binary.BigEndian.Uint32(value) != checksum(key, value) {
			return errors.New("its checksum does not match")
		}
		*entry = raft.Log{Index: index, Term: binary.BigEndian.Uint64(value[4:]), Type: raft.LogType(value[12]), Data: bytes.Clone(value[entryHead:])}
		return nil
	})
}

func (l *boltLog) StoreLogs(entries []*raft.Log) error {
	return l.update(logBucket, func(b *bbolt.Bucket) error {
		for _, entry := range entries {
			key := numberBytes(entry.Index)
			value := binary.BigEndian.AppendUint64(make([]byte, 4, entryHead+len(entry.Data)), entry.Term)
			value = append(append(value, byte(entry.Type)), entry.Data...)
			binary.BigEndian.PutUint32(value, checksum(key, value))
			into, err := b, remove(b, key)
			if err == nil && len(value) > largeEntry {
				into, err = b.CreateBucket(key)
			}
			if err == nil {
				err = into.Put(key, value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func remove(b *bbolt.Bucket, key []byte) error {
	if b.Bucket(key) != nil {
		return b.DeleteBucket(key)
	}
	return b.Delete(key)
}

func (l *boltLog) DeleteRange(from, to uint64) error {
	return l.update(logBucket, func(b *bbolt.Bucket) error {
		var indexes []uint64
		c := b.Cursor()
		for key, _ := c.Seek(numberBytes(from)); key != nil && binary.BigEndian.Uint64(key) <= to; key, _ = c.Next() {
			indexes = append(indexes, binary.BigEndian.Uint64(key))
		}
		for _, index := range indexes {
			if err := remove(b, numberBytes(index)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *boltLog) Set(key, value []byte) error {
	return l.update(stableBucket, func(b *bbolt.Bucket) error { return b.Put(key, value) })
}

func (l *boltLog) Get(key []byte) (value []byte, err error) {
	err = l.view(stableBucket, func(b *bbolt.Bucket) error {
		if value = bytes.Clone(b.Get(key)); value == nil {
			return errNoKey
		}
		return nil
	})
	return value, err
}

func (l *boltLog) SetUint64(key []byte, n uint64) error { return l.Set(key, numberBytes(n)) }

func (l *boltLog) GetUint64(key []byte) (uint64, error) {
	value, err := l.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}
