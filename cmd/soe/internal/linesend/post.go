package linesend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// A batch ends at either of these bounds, or batchDelay after its first line.
	maxBatchLines, maxBatchBytes = 1000, 4 << 20
	batchDelay                   = 2 * time.Millisecond
	// readAhead is how many lines are read while a batch is being stored.
	readAhead = 64
	// fullRetryDelay is the wait before posting to a full mailbox again.
	fullRetryDelay = 250 * time.Millisecond
)

// A Poster stores lines in an app's mailbox.
type Poster struct {
	// Message is the template for each line's message. The line is the payload.
	Message client.Message
	// StallTimeout is how long to go on while no message is stored.
	StallTimeout time.Duration
}

// A numberedLine is one line of the input, or the error that ended the input.
type numberedLine struct {
	number int
	text   []byte
	err    error
}

// Send stores the lines in order until they end or ctx does. It then finishes the
// batch that it has begun, unless drainCtx ends. It waits for room in a full
// mailbox, and stops at the first line that cannot be stored.
func (p Poster) Send(ctx, drainCtx context.Context, conn *client.Client, in Input) (Totals, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read := make(chan numberedLine, readAhead)
	// If this goroutine is blocked in a read, it ends when the caller closes the input.
	go func() {
		defer close(read)
		n := 0
		for text, err := range in.Lines {
			n++
			select {
			case read <- numberedLine{n, bytes.Clone(text), err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	var totals Totals
	for {
		batch, more, readErr := nextBatch(ctx, read, &totals)
		err := errors.Join(p.store(drainCtx, conn, batch, &totals), readErr)
		if in.Progress != nil {
			in.Progress(totals.Sent)
		}
		if err != nil || !more {
			return totals, err
		}
	}
}

// nextBatch waits for one line, and adds those that follow within batchDelay. It
// also reports whether more lines may follow.
func nextBatch(ctx context.Context, read <-chan numberedLine, totals *Totals) (batch []numberedLine, more bool, err error) {
	var deadline <-chan time.Time
	for size := 0; len(batch) < maxBatchLines && size < maxBatchBytes; {
		select {
		case l, ok := <-read:
			if !ok || l.err != nil {
				return batch, false, l.err
			}
			if isBlank(l.text) {
				totals.Skipped++
				continue
			}
			batch = append(batch, l)
			size += len(l.text)
			if deadline == nil {
				deadline = time.After(batchDelay)
			}
		case <-deadline:
			return batch, true, nil
		case <-ctx.Done():
			return batch, false, ctx.Err()
		}
	}
	return batch, true, nil
}

// store posts a batch, and retries what a full mailbox refuses. It never retries
// after an unknown outcome, because that could store a line twice.
func (p Poster) store(ctx context.Context, conn *client.Client, batch []numberedLine, totals *Totals) error {
	lastProgress := time.Now()
	for len(batch) > 0 {
		failed, unconfirmed, err := p.post(ctx, conn, batch)
		totals.Sent += len(batch) - len(failed)
		if err == nil {
			return nil
		}
		if len(failed) < len(batch) {
			lastProgress = time.Now()
		}
		retry := errors.Is(err, client.ErrMailboxFull) && unconfirmed == 0 && time.Since(lastProgress) < p.StallTimeout
		if !retry || !wait.Sleep(ctx, fullRetryDelay) {
			totals.Failed, totals.Unconfirmed = len(failed)-unconfirmed, unconfirmed
			return fmt.Errorf("stopped at line %d: %w", failed[0].number, err)
		}
		batch = failed
	}
	return nil
}

// post makes one attempt at a batch. It returns the lines that failed, how many of
// those may have been stored all the same, and the first error.
func (p Poster) post(ctx context.Context, conn *client.Client, batch []numberedLine) (failed []numberedLine, unconfirmed int, first error) {
	messages := make([]client.Message, len(batch))
	for i, l := range batch {
		messages[i] = p.Message
		messages[i].Payload = l.text
	}
	ctx, cancel := context.WithTimeout(ctx, p.StallTimeout)
	defer cancel()
	for i, err := range conn.PostBatch(ctx, messages) {
		if err == nil {
			continue
		}
		failed = append(failed, batch[i])
		if first == nil {
			first = err
		}
		if client.MaybeRan(err) {
			unconfirmed++
		}
	}
	return failed, unconfirmed, first
}
