package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// A pipeSource reads lines from a stream. It cannot read anything twice, so a line
// that it has read but not committed is lost when the process ends.
type pipeSource struct {
	Options
	input  io.ReadCloser
	runID  string
	chunks chan []line   // from the reader goroutine, which closes it when it ends
	closed chan struct{} // closed by Close
	queue  []line        // received from chunks, and not yet committed
	held   int           // how many lines at the start of queue Read has returned
	begun  bool          // the first lines have been received

	// The reader goroutine owns the fields below until it has ended.
	reader  sync.WaitGroup
	unsent  []line // read, and not yet sent on chunks
	readErr error
}

// Pipe returns a source of the lines in input. Closing input must interrupt its Read.
func Pipe(input io.ReadCloser, o Options) Source {
	p := &pipeSource{Options: o, input: input, runID: newRunID(), chunks: make(chan []line), closed: make(chan struct{})}
	p.reader.Go(p.readLoop)
	return p
}

// readerFunc adapts a function to io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// readLoop reads lines until the input ends. It passes them on just before each
// read of the input, which may block. So lines that arrive together are posted
// together, and none waits for a later one.
func (p *pipeSource) readLoop() {
	defer close(p.chunks)
	lines := newLineReader(readerFunc(func(buffer []byte) (int, error) {
		open := p.flush()
		if !open {
			return 0, io.ErrClosedPipe
		}
		return p.input.Read(buffer)
	}), p.MaxValue)
	for {
		l, err := nextLine(lines, p.JSON)
		if err != nil {
			p.readErr = err
			p.flush()
			return
		}
		p.unsent = append(p.unsent, l)
	}
}

// flush hands the unsent lines to Read. It returns false if the source is closed first.
func (p *pipeSource) flush() bool {
	if len(p.unsent) == 0 {
		return true
	}
	select {
	case p.chunks <- p.unsent:
		p.unsent = nil
		return true
	case <-p.closed:
		return false
	}
}

func (p *pipeSource) String() string { return "standard input" }

func (p *pipeSource) Read(ctx context.Context, maxWait time.Duration) (Batch, error) {
	if len(p.queue) == p.held {
		select {
		case <-ctx.Done():
			return Batch{}, ctx.Err()
		case <-time.After(maxWait):
			return Batch{}, nil
		case chunk, open := <-p.chunks:
			if !open {
				return Batch{}, ErrEnd // If a read error ended the input, Close reports it.
			}
			p.queue = append(p.queue, chunk...)
		}
	}
	if p.JSON && !p.begun {
		if err := checkLayout(p.String(), p.queue); err != nil {
			return Batch{}, err
		}
	}
	p.begun = true
	lines := p.queue[p.held:min(len(p.queue), p.held+p.BatchSize)]
	p.held += len(lines)
	return Batch{Records: toRecords(lines, "stdin", p.runID)}, nil
}

func (p *pipeSource) Commit(_ context.Context, done []bool) error {
	n := DonePrefix(done)
	clear(p.queue[:n]) // This frees their text.
	p.queue, p.held = p.queue[n:], p.held-n
	return nil
}

func (p *pipeSource) Release(context.Context) { p.held = 0 }

// Close fails if lines were read and not committed, or if reading failed.
func (p *pipeSource) Close(context.Context) error {
	close(p.closed)
	_ = p.input.Close() // It was only read.
	p.reader.Wait()
	switch {
	case len(p.queue) > 0:
		return fmt.Errorf("standard input was not posted from line %d on", p.queue[0].end.Line)
	case len(p.unsent) > 0:
		return fmt.Errorf("%d lines of standard input were read and not posted", len(p.unsent))
	case errors.Is(p.readErr, io.EOF), errors.Is(p.readErr, io.ErrClosedPipe), errors.Is(p.readErr, context.Canceled):
		return nil
	}
	return fmt.Errorf("reading standard input: %w", p.readErr)
}
