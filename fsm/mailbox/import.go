package mailbox

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// Import reads an export or a mark, and no byte beyond it. An export replaces
// the state, unless the state is at least as new. A mark changes nothing, and
// is an error if the state is older. A damaged stream leaves the state as it was.
//
// A state in memory verifies the messages but keeps only their counts, which is
// enough to check a backup.
func (s *State) Import(stream io.Reader) error {
	err := s.readStream(stream)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("they are cut short")
	}
	return err
}

func (s *State) readStream(stream io.Reader) error {
	header := make([]byte, streamHeaderSize)
	if _, err := io.ReadFull(stream, header); err != nil {
		return err
	}
	fields, ok := bytes.CutPrefix(header, []byte(streamMagic))
	if !ok || fields[0] == 0 {
		return damaged("they do not start as they should")
	}
	if fields[0] > formatVersion {
		return newerFormat(fields[0])
	}
	index, size := be.Uint64(fields[1:]), int64(be.Uint64(fields[9:]))
	switch own := s.Index(); {
	case isMark(header) && own < index:
		name := "their storage"
		if s.storage != nil {
			name = s.storage.Name()
		}
		return damaged("%s is missing, or older than the snapshot", name)
	case isMark(header), own >= index && own > 0:
		_, err := io.CopyN(io.Discard, stream, size)
		return err
	}
	return s.importBody(&io.LimitedReader{R: stream, N: size}, index)
}

// importBody reads a stream's body into a staged storage, which replaces the
// state's own only once all of it is verified.
func (s *State) importBody(body *io.LimitedReader, index uint64) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	var in importer
	if s.storage != nil {
		staged, err := s.storage.Stage()
		if err != nil {
			return err
		}
		defer staged.Close()
		in.staged, in.reader.storage = staged, staged
		defer in.reader.close()
	}
	t, err := in.read(bufio.NewReaderSize(body, 64<<10))
	if err != nil {
		return err
	}
	if t.Index != index || body.N != 0 {
		return damaged("their header does not fit them")
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.storage == nil {
		s.tables = t
		return nil
	}
	s.endExports()
	s.broken = s.storage.Replace(in.staged)
	if s.broken == nil {
		s.broken = s.load()
	}
	s.flushed.Broadcast()
	return s.broken
}

// An importer verifies the records of a stream, and writes them a few megabytes at a time.
type importer struct {
	staged Storage // nil to keep nothing
	// items are the records that are read and not yet written, and bytes is their size.
	items []importItem
	bytes int
	// indexes are those that have changes to write, and reader sees what they have in staged.
	indexes []*index
	reader  reader
}

type importItem struct {
	queue  string
	seq    uint64
	record record
}

// read reads a whole body, and returns its tables.
func (in *importer) read(r *bufio.Reader) (tables, error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return tables{}, err
	}
	// The buffer grows with the bytes that arrive, so a damaged length allocates nothing.
	var encoded bytes.Buffer
	if _, err := io.CopyN(&encoded, r, int64(be.Uint32(length[:]))); err != nil {
		return tables{}, err
	}
	t, err := unmarshalTables(encoded.Bytes())
	if err != nil {
		return t, err
	}
	for _, q := range t.sortedQueues() {
		if err := in.readQueue(r, q); err != nil {
			return t, err
		}
	}
	if _, err := r.ReadByte(); err == nil {
		return t, damaged("something follows their last message")
	}
	return t, in.write(encoded.Bytes())
}

// readQueue reads as many records as q counts, and checks them against its Sum.
func (in *importer) readQueue(r io.Reader, q *queue) error {
	var header [itemHeaderSize]byte
	var sum uint64
	for range q.Count {
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return err
		}
		seq, size := be.Uint64(header[:]), be.Uint32(header[8:])
		if size > maxRecord {
			return damaged("a message claims %d bytes", size)
		}
		rec := make(record, size)
		if _, err := io.ReadFull(r, rec); err != nil {
			return err
		}
		m, err := rec.verify()
		if err == nil && m.indexed() {
			err = in.addToIndex(q, seq, &m)
		}
		if err != nil {
			return err
		}
		sum += rec.digest(seq)
		in.items = append(in.items, importItem{q.name, seq, rec})
		in.bytes += len(rec) + changeOverhead
		if in.bytes >= flushBytes {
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

// addToIndex adds an indexed message, which has the number seq in q, to the index of its box.
func (in *importer) addToIndex(q *queue, seq uint64, m *Message) error {
	e := q.box.Endpoints
	if e == nil {
		return damaged("the list of mailboxes lacks the endpoints of one")
	}
	if in.staged == nil {
		return nil
	}
	if e.index.changes.Len() == 0 {
		in.indexes = append(in.indexes, &e.index)
	}
	_, _, unwritten, err := e.updateIndex(&in.reader, m, seq, q.service == Parked, 1)
	in.bytes += unwritten
	return errors.Join(in.reader.err, err)
}

// write stores the records that have gathered with their indexes, and the tables unless they are nil.
func (in *importer) write(encodedTables []byte) error {
	items, indexes := in.items, in.indexes
	in.items, in.indexes, in.bytes = nil, nil, 0
	in.reader.close()
	if in.staged == nil {
		return nil
	}
	return in.staged.Update(func(w Writer) error {
		for _, item := range items {
			if err := w.Put(item.queue, item.seq, item.record); err != nil {
				return err
			}
		}
		for _, x := range indexes {
			if err := x.beginFlush().write(w); err != nil {
				return err
			}
			x.endFlush()
		}
		if encodedTables == nil {
			return nil
		}
		return w.PutTables(encodedTables)
	})
}
