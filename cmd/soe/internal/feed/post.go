package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/soe-router/soe/client"
)

const (
	// One batch has the lines that have been read, up to these bounds.
	batchLines, batchBytes = 1000, 4 << 20
	readAhead              = 64
	fullPause              = 250 * time.Millisecond
)

// Posts says which mailbox lines go to.
type Posts struct {
	// Message is each line's, without the payload.
	client.Message
	// Patience is how long to go on while no message is stored.
	Patience time.Duration
	// Progress, if set, is told the number of lines stored after each batch.
	Progress func(lines int)
}

type line struct {
	number int
	text   []byte
	err    error
}

// Post stores the lines in order until they or ctx end. It finishes the batch
// that it has begun unless linger ends. It waits for a full mailbox, and stops
// at the first line that cannot be stored.
func (p Posts) Post(ctx, linger context.Context, conn *client.Client, lines iter.Seq2[[]byte, error]) (tally Tally, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read := make(chan line, readAhead)
	go func() { // ends with the input, which the caller closes
		defer close(read)
		n := 0
		for text, err := range lines {
			n++
			select {
			case read <- line{n, bytes.Clone(text), err}:
			case <-ctx.Done():
				return
			}
		}
	}()
	for more := true; more && err == nil; {
		var batch []line
		var readErr error
		batch, more, readErr = gather(ctx, read, &tally)
		err = errors.Join(p.store(linger, conn, batch, &tally), readErr)
		if p.Progress != nil {
			p.Progress(tally.Sent)
		}
	}
	return tally, err
}

// gather waits for one line, and adds those that follow within a moment.
func gather(ctx context.Context, read <-chan line, tally *Tally) (batch []line, more bool, err error) {
	var moment <-chan time.Time
	for size := 0; len(batch) < batchLines && size < batchBytes; {
		select {
		case l, ok := <-read:
			if !ok || l.err != nil {
				return batch, false, l.err
			} else if len(bytes.TrimSpace(l.text)) == 0 {
				tally.Skipped++
				continue
			}
			if batch, size = append(batch, l), size+len(l.text); moment == nil {
				moment = time.After(2 * time.Millisecond)
			}
		case <-moment:
			return batch, true, nil
		case <-ctx.Done():
			return batch, false, ctx.Err()
		}
	}
	return batch, true, nil
}

func (p Posts) store(ctx context.Context, conn *client.Client, batch []line, tally *Tally) error {
	for since := time.Now(); len(batch) > 0; {
		messages := make([]client.Message, len(batch))
		for i, l := range batch {
			messages[i] = p.Message
			messages[i].Payload = l.text
		}
		round, cancel := context.WithTimeout(ctx, p.Patience)
		results := conn.PostBatch(round, messages)
		cancel()
		var left []line
		var first error
		unconfirmed := 0
		for i, err := range results {
			if err == nil {
				continue
			}
			if left = append(left, batch[i]); first == nil {
				first = err
			}
			if client.MaybeRan(err) {
				unconfirmed++
			}
		}
		if tally.Sent += len(batch) - len(left); len(left) < len(batch) {
			since = time.Now()
		}
		if batch = left; first == nil {
			break
		}
		if errors.Is(first, client.ErrMailboxFull) && unconfirmed == 0 && time.Since(since) < p.Patience && rest(ctx) {
			continue
		}
		tally.Failed, tally.Unconfirmed = len(left)-unconfirmed, unconfirmed
		return fmt.Errorf("stopped at line %d: %w", left[0].number, first)
	}
	return nil
}

func rest(ctx context.Context) bool {
	select {
	case <-time.After(fullPause):
		return true
	case <-ctx.Done():
		return false
	}
}
