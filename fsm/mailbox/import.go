package mailbox

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
)

// incomingName is the file that a stream is read into, before it replaces the state's.
const incomingName = FileName + ".tmp"

// Import reads a stream, and no byte beyond it. Unless the state is as new as
// the stream's already, that takes its place. After an error it is as it was.
//
// A state in memory only checks the stream and takes its figures.
func (s *State) Import(stream io.Reader) error {
	err := s.readStream(stream)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("they are cut short")
	}
	return err
}

func (s *State) readStream(stream io.Reader) error {
	head := make([]byte, MarkSize)
	if _, err := io.ReadFull(stream, head); err != nil {
		return err
	}
	rest, ok := bytes.CutPrefix(head, []byte(streamMagic))
	if !ok || rest[0] == 0 {
		return damaged("they do not start as they should")
	} else if rest[0] > formatVersion {
		return fmt.Errorf("the mailboxes have format %d, this node knows %d: %w", rest[0], formatVersion, ErrNewerFormat)
	}
	index, body := be.Uint64(rest[1:]), &io.LimitedReader{R: stream, N: int64(be.Uint64(rest[9:]))}
	switch own := s.Index(); {
	case IsMark(head) && own < index:
		return damaged("%s is missing, or older than the snapshot", FileName)
	case IsMark(head), own >= index && own > 0:
		_, err := io.CopyN(io.Discard, stream, body.N)
		return err
	}

	s.writing.Lock()
	defer s.writing.Unlock()
	var in incoming
	if s.db != nil {
		path := filepath.Join(s.dir, incomingName)
		defer os.Remove(path)
		var err error
		if in.db, err = openFile(path); err != nil {
			return err
		}
		defer in.db.Close()
	}
	t, err := in.read(bufio.NewReaderSize(body, 64<<10))
	if err != nil {
		return err
	} else if t.Index != index || body.N != 0 {
		return damaged("their header does not fit them")
	}
	return s.replace(in.db, t)
}

func (s *State) replace(db *bbolt.DB, t tables) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.room.Broadcast()
	if db == nil {
		s.tables = t
		return nil
	}
	s.broken = errors.Join(db.Close(), s.closeFile())
	if s.broken == nil {
		s.broken = os.Rename(filepath.Join(s.dir, incomingName), filepath.Join(s.dir, FileName))
	}
	if s.broken == nil {
		s.broken = s.load()
	}
	if dir, err := os.Open(s.dir); err == nil {
		_ = dir.Sync() // not every system can
		dir.Close()
	}
	return s.broken
}

// incoming writes a stream's records, a few megabytes at a time.
type incoming struct {
	db    *bbolt.DB // nil to keep nothing
	items []incomingItem
	bytes int
}

type incomingItem struct {
	queue  *queue
	seq    uint64
	record record
}

func (in *incoming) read(r *bufio.Reader) (tables, error) {
	var head [itemHead]byte
	if _, err := io.ReadFull(r, head[:4]); err != nil {
		return tables{}, err
	}
	var sealed bytes.Buffer // grows only with what really comes
	if _, err := io.CopyN(&sealed, r, int64(be.Uint32(head[:]))); err != nil {
		return tables{}, err
	}
	t, err := unseal(sealed.Bytes())
	if err != nil {
		return t, err
	}
	for _, q := range t.queues() {
		if err := in.readQueue(r, q); err != nil {
			return t, err
		}
	}
	if _, err := r.ReadByte(); err == nil {
		return t, damaged("something follows their last message")
	}
	return t, in.write(sealed.Bytes())
}

func (in *incoming) readQueue(r io.Reader, q *queue) error {
	var head [itemHead]byte
	var sum uint64
	for range q.Count {
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return err
		}
		seq, size := be.Uint64(head[:]), be.Uint32(head[8:])
		if size > maxRecord {
			return damaged("a message claims %d bytes", size)
		}
		rec := make(record, size)
		if _, err := io.ReadFull(r, rec); err != nil {
			return err
		}
		if _, err := rec.checked(); err != nil {
			return err
		}
		sum += rec.mark(seq)
		in.items = append(in.items, incomingItem{q, seq, rec})
		if in.bytes += len(rec) + changeWeight; in.bytes >= flushWeight {
			if err := in.write(nil); err != nil {
				return err
			}
		}
	}
	if sum != q.Sum {
		return damaged("a queue does not have the messages that it counts")
	}
	return nil
}

// write stores the records that have gathered, and the tables if they are given.
func (in *incoming) write(sealed []byte) error {
	items := in.items
	if in.items, in.bytes = nil, 0; in.db == nil {
		return nil
	}
	return in.db.Update(func(tx *bbolt.Tx) error {
		for _, item := range items {
			b, err := appendTo(tx, item.queue.bucket)
			if err == nil {
				err = b.Put(key(item.seq), item.record)
			}
			if err != nil {
				return err
			}
		}
		if sealed == nil {
			return nil
		}
		return putTables(tx, sealed)
	})
}
