package admin

import (
	"errors"
	"io"
	"sync"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// backupChunk is the most bytes that one answer carries.
const backupChunk = 1 << 20

// A Backup is the download of one connection, which goes as fast as the client
// asks for the chunks. The zero value has none under way.
type Backup struct {
	// readMu lets one request read at a time, and guards offset.
	readMu sync.Mutex
	offset int64

	// mu guards the fields below. It is not held during a read, so that Close can end one.
	mu     sync.Mutex
	stream io.ReadCloser
	closed bool
}

// readBackup answers with the chunk at the offset. Offset 0 starts a new backup.
func (r *request) readBackup(q adminapi.Backup) (any, error) {
	b := r.client.Backup
	b.readMu.Lock()
	defer b.readMu.Unlock()
	if q.Offset == 0 {
		if err := r.Leader.Verify(); err != nil {
			return nil, err
		}
		b.restart(r.Leader)
		b.offset = 0
	}
	b.mu.Lock()
	stream := b.stream
	b.mu.Unlock()
	if stream == nil || q.Offset != b.offset {
		return nil, wire.Errorf(wire.CodeConflict, "this connection has no backup at offset %d; start again from 0", q.Offset)
	}
	chunk := make([]byte, min(backupChunk, r.client.Room.Frame-wire.MinLength-4))
	n, err := io.ReadFull(stream, chunk)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, wire.Errorf(wire.CodeUnavailable, "the backup failed: %v", err)
	}
	b.offset += int64(n)
	return chunk[:n], nil
}

// restart replaces the stream with a new one, unless the connection has closed.
func (b *Backup) restart(leader Leader) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	if b.stream != nil {
		_ = b.stream.Close()
	}
	b.stream = leader.OpenBackup()
}

// Close stops the download, and lets no other start.
func (b *Backup) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.stream != nil {
		_ = b.stream.Close()
	}
}
