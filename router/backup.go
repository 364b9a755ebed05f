package router

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// backupPiece is the most that one answer carries.
const backupPiece = 1 << 20

// A backup streams to one connection, as fast as it asks for the pieces.
type backup struct {
	reading sync.Mutex
	offset  int64

	mu     sync.Mutex
	stream *io.PipeReader
	closed bool
}

func (r *request) nextOfBackup(q adminapi.Backup) (any, error) {
	b := &r.conn.backup
	b.reading.Lock()
	defer b.reading.Unlock()
	if q.Offset == 0 {
		if err := r.verify(); err != nil {
			return nil, err
		}
		b.start(r.ctx, r.router)
	}
	b.mu.Lock()
	stream := b.stream
	b.mu.Unlock()
	if stream == nil || q.Offset != b.offset {
		return nil, wire.Errorf(wire.CodeConflict, "this connection has no backup at offset %d; start again from 0", q.Offset)
	}
	piece := make([]byte, min(backupPiece, r.conn.maxLength-wire.MinLength-4))
	n, err := io.ReadFull(stream, piece)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, wire.Errorf(wire.CodeUnavailable, "the backup failed: %v", err)
	}
	b.offset += int64(n)
	return piece[:n], nil
}

func (b *backup) start(ctx context.Context, r *Router) {
	stream, w := io.Pipe()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stream != nil {
		_ = b.stream.Close()
	}
	b.stream, b.offset = stream, 0
	write := func() {
		defer context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })()
		if err := r.cluster.Backup(ctx, w); err != nil {
			// Hide the cause's identity: an EOF in it must not read as the end.
			_ = w.CloseWithError(errors.New(err.Error()))
		}
		_ = w.Close()
	}
	if b.closed || !r.spawn(write) {
		_ = stream.Close()
	}
}

func (b *backup) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed = true; b.stream != nil {
		_ = b.stream.Close()
	}
}
