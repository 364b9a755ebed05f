package source

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
)

const chunkSize = 64 << 10

// pipe cannot read anything twice, so a line that it has read is lost with the process.
type pipe struct {
	Options
	input  io.ReadCloser
	run    string
	chunks chan []line
	closed chan struct{}
	queue  []line

	reader sync.WaitGroup
	// These are the reader's until it has ended.
	unsent int
	err    error
}

// Pipe reads lines from input, whose Close must interrupt its Read.
func Pipe(input io.ReadCloser, o Options) Source {
	p := &pipe{Options: o, input: input, run: rand.Text()[:8], chunks: make(chan []line), closed: make(chan struct{})}
	p.reader.Go(p.readAll)
	return p
}

func (p *pipe) readAll() {
	defer close(p.chunks)
	s, buffer := splitter{limit: p.MaxValue}, make([]byte, chunkSize)
	for p.err == nil {
		var n int
		n, p.err = p.input.Read(buffer)
		if s.write(buffer[:n]); errors.Is(p.err, io.EOF) {
			s.finish()
		}
		if len(s.lines) == 0 {
			continue
		}
		select {
		case p.chunks <- s.lines:
			s.lines = nil
		case <-p.closed:
			p.unsent = len(s.lines)
			return
		}
	}
}

func (p *pipe) String() string { return "standard input" }

func (p *pipe) Read(ctx context.Context) (Batch, error) {
	if len(p.queue) == 0 {
		select {
		case <-ctx.Done():
			return Batch{}, ctx.Err()
		case p.queue = <-p.chunks:
		}
		if p.queue == nil {
			return Batch{}, ErrEnd // Close tells if it was an error
		}
	}
	records := make([]Record, min(len(p.queue), p.Batch))
	for i := range records {
		records[i] = p.queue[i].record("stdin", p.run)
	}
	return Batch{Records: records}, nil
}

func (p *pipe) Commit(_ context.Context, done []bool) error {
	p.queue = p.queue[leading(done):]
	return nil
}

// Close fails if lines were read and not committed.
func (p *pipe) Close(context.Context) error {
	close(p.closed)
	_ = p.input.Close() // it was only read
	p.reader.Wait()
	switch lost := len(p.queue) + p.unsent; {
	case lost > 0 && len(p.queue) > 0:
		return fmt.Errorf("standard input was not posted from line %d on", p.queue[0].end.Line)
	case lost > 0:
		return fmt.Errorf("%d lines of standard input were read and not posted", lost)
	case errors.Is(p.err, io.EOF), errors.Is(p.err, io.ErrClosedPipe), errors.Is(p.err, context.Canceled):
		return nil
	}
	return fmt.Errorf("reading standard input: %w", p.err)
}
