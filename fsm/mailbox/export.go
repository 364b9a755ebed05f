package mailbox

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
)

// A stream is the form of the mailboxes in a snapshot or a backup.
//
//	Stream = "SOEMAIL" Version(1) Index(8) Size(8) Body
//	Body   = Length(4) Tables Item...
//	Item   = Seq(8) Length(4) Record
//
// The items come in order of app, service and number. A stream without a body
// is a mark.
const (
	streamMagic      = "SOEMAIL"
	streamHeaderSize = len(streamMagic) + 17
	itemHeaderSize   = 12
	// exportChunk is about how much an export reads from the storage at a time.
	exportChunk = 256 << 10
)

// Mark returns a short stand-in for an export. It says that the node's own
// storage holds the mailboxes up to at least this index, so the caller must
// flush first. A snapshot with a mark costs the same whatever the backlog, but
// only the node that wrote it can import it.
func Mark(index uint64) []byte { return streamHeader(index, 0) }

// SkipMark discards a mark at the start of r and returns its size. It returns 0
// if r starts with anything else.
func SkipMark(r *bufio.Reader) int {
	if header, _ := r.Peek(streamHeaderSize); !isMark(header) {
		return 0
	}
	n, _ := r.Discard(streamHeaderSize) // Peek has buffered these bytes
	return n
}

func isMark(header []byte) bool {
	return len(header) == streamHeaderSize && be.Uint64(header[streamHeaderSize-8:]) == 0
}

func streamHeader(index, size uint64) []byte {
	return be.AppendUint64(be.AppendUint64(append([]byte(streamMagic), formatVersion), index), size)
}

// An Export is the whole state at one index, as a stream for [State.Import].
// Commands go on while it is read, but the storage cannot reuse the space of
// removed messages until Close.
type Export struct {
	// Size is the length of the stream.
	Size  int64
	state *State

	// mu guards the fields below it. It is taken after the state's lock.
	mu     sync.Mutex
	reader reader
	queues []*queue     // copies of the queues that are left to read
	next   uint64       // the number at which to go on in queues[0]
	chunk  bytes.Buffer // the part of the stream that Read returns next
}

var errExportEnded = errors.New("the mailboxes were closed or replaced")

// Export captures the state. It copies no message.
func (s *State) Export() (*Export, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil {
		return nil, s.broken
	}
	e := &Export{state: s, reader: reader{storage: s.storage}}
	e.reader.open() // now, before a flush changes the storage
	if e.reader.err != nil {
		return nil, e.reader.err
	}
	for _, q := range s.tables.sortedQueues() {
		c := *q
		c.added, c.deleted, c.restored = slices.Clone(q.added), maps.Clone(q.deleted), q.restored.clone()
		e.queues = append(e.queues, &c)
	}

	encoded := s.tables.marshal()
	bodySize := 4 + int64(len(encoded))
	for _, b := range s.tables.Boxes {
		bodySize += b.Messages*itemHeaderSize + b.Bytes
	}
	e.Size = int64(streamHeaderSize) + bodySize
	e.chunk.Write(be.AppendUint32(streamHeader(s.tables.Index, uint64(bodySize)), uint32(len(encoded))))
	e.chunk.Write(encoded)
	if s.exports == nil {
		s.exports = map[*Export]struct{}{}
	}
	s.exports[e] = struct{}{}
	return e, nil
}

// Read implements io.Reader. It fails once the state's storage is closed or replaced.
func (e *Export) Read(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.reader.err == nil && e.chunk.Len() == 0 {
		if len(e.queues) == 0 {
			return 0, io.EOF
		}
		e.reader.err = e.state.report(e.state.guard(e.fillChunk))
	}
	if e.reader.err != nil {
		return 0, e.reader.err
	}
	return e.chunk.Read(p)
}

// fillChunk reads the next records of the first queue. It verifies them, so
// that the damage of one disk spreads to no other node.
func (e *Export) fillChunk() (err error) {
	q, full := e.queues[0], false
	e.reader.scan(q, e.next, func(seq uint64, r record) bool {
		_, err = r.verify()
		if err != nil {
			return false
		}
		e.chunk.Write(be.AppendUint32(be.AppendUint64(e.chunk.AvailableBuffer(), seq), uint32(len(r))))
		e.chunk.Write(r)
		q.Count--
		e.next, full = seq+1, e.chunk.Len() >= exportChunk
		return !full
	})
	if err != nil || full {
		return err
	}
	e.queues, e.next = e.queues[1:], 0
	if q.Count != 0 {
		return damaged("a queue does not have the messages that it counts")
	}
	return nil
}

// Close releases the export. It may be called at any time, and more than once.
func (e *Export) Close() error {
	e.end()
	e.state.mu.Lock()
	defer e.state.mu.Unlock()
	delete(e.state.exports, e)
	return nil
}

// end releases the view of the storage, and makes later reads fail.
func (e *Export) end() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.reader.close()
	e.reader, e.queues = reader{err: errExportEnded}, nil
}

// endExports ends every export, so that the storage can be closed without
// waiting for their readers. s.mu must be held.
func (s *State) endExports() {
	for e := range s.exports {
		e.end()
	}
	s.exports = nil
}
