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

// A stream is how mailboxes lie in a snapshot or a backup.
//
//	Stream = "SOEMAIL" Version(1) Index(8) Size(8) Body
//	Body   = Length(4) Tables (Seq(8) Length(4) Record)...
//
// The records come in order of app, service and number. A stream without a
// body is a mark: it says that the node's own file has at least that index.
const (
	streamMagic = "SOEMAIL"
	// MarkSize is the size of a mark.
	MarkSize = len(streamMagic) + 17
	itemHead = 12
	// exportPiece is about how much an export reads from the file at a time.
	exportPiece = 256 << 10
)

// Mark returns the stream that stands for a flushed state with this index.
func Mark(index uint64) []byte { return streamHead(index, 0) }

// SkipMark discards a mark at the start of r and returns its size. It returns 0
// if r starts with anything else.
func SkipMark(r *bufio.Reader) int {
	if head, _ := r.Peek(MarkSize); !IsMark(head) {
		return 0
	}
	n, _ := r.Discard(MarkSize) // Peek has buffered these bytes
	return n
}

// IsMark reports whether the first MarkSize bytes of a stream are all of it.
func IsMark(head []byte) bool { return len(head) == MarkSize && be.Uint64(head[MarkSize-8:]) == 0 }

func streamHead(index, size uint64) []byte {
	return be.AppendUint64(be.AppendUint64(append([]byte(streamMagic), formatVersion), index), size)
}

// An Export is the whole state at one index, as a stream. Commands go on while
// it is read, but the file cannot reuse its space until Close.
type Export struct {
	// Size is the length of the stream.
	Size  int64
	state *State

	mu     sync.Mutex
	reader reader
	queues []*queue // copies of those that are left
	next   uint64   // in the first of them
	piece  bytes.Buffer
}

var errExportEnded = errors.New("the mailboxes were closed or replaced")

// Export captures the state. It copies no message.
func (s *State) Export() (*Export, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.broken != nil {
		return nil, s.broken
	}
	e := &Export{state: s}
	if s.db != nil {
		var err error
		if e.reader.tx, err = s.db.Begin(false); err != nil {
			return nil, err
		}
	}
	sealed := seal(&s.tables)
	body := 4 + int64(len(sealed))
	for _, b := range s.Boxes {
		body += b.Messages*itemHead + b.Bytes
	}
	for _, q := range s.queues() {
		c := *q
		c.fresh, c.gone = slices.Clone(q.fresh), maps.Clone(q.gone)
		e.queues = append(e.queues, &c)
	}
	e.Size = int64(MarkSize) + body
	e.piece.Write(be.AppendUint32(streamHead(s.tables.Index, uint64(body)), uint32(len(sealed))))
	e.piece.Write(sealed)
	if s.exports == nil {
		s.exports = map[*Export]struct{}{}
	}
	s.exports[e] = struct{}{}
	return e, nil
}

// queues returns them in the order of a stream.
func (t *tables) queues() (all []*queue) {
	for _, app := range slices.Sorted(maps.Keys(t.Boxes)) {
		b := t.Boxes[app]
		for _, service := range slices.Sorted(maps.Keys(b.Queues)) {
			all = append(all, b.Queues[service])
		}
	}
	return all
}

func (e *Export) Read(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.reader.err == nil && e.piece.Len() == 0 {
		if len(e.queues) == 0 {
			return 0, io.EOF
		}
		e.reader.err = e.state.report(guard(e.fill))
	}
	if e.reader.err != nil {
		return 0, e.reader.err
	}
	return e.piece.Read(p)
}

// fill checks what it reads, so that a damaged disk spreads to no other node.
func (e *Export) fill() (err error) {
	q, full := e.queues[0], false
	e.reader.each(q, e.next, func(seq uint64, r record) bool {
		if _, err = r.checked(); err != nil {
			return false
		}
		e.piece.Write(be.AppendUint32(be.AppendUint64(e.piece.AvailableBuffer(), seq), uint32(len(r))))
		e.piece.Write(r)
		q.Count--
		e.next, full = seq+1, e.piece.Len() >= exportPiece
		return !full
	})
	if err != nil || full {
		return err
	}
	if e.queues, e.next = e.queues[1:], 0; q.Count != 0 {
		return damaged("a queue does not have the messages that it counts")
	}
	return nil
}

// Close may be called at any time, and more than once.
func (e *Export) Close() error {
	e.end()
	e.state.mu.Lock()
	defer e.state.mu.Unlock()
	delete(e.state.exports, e)
	return nil
}

func (e *Export) end() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.reader.tx != nil {
		_ = e.reader.tx.Rollback()
	}
	e.reader, e.queues = reader{err: errExportEnded}, nil
}
