// Package feed sends a stream of lines as one-way messages, at the pace of their
// provider, and accounts for each.
package feed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
)

// Messages says where lines go.
type Messages struct {
	App, Service string
	Options      []client.CallOption
	// Patience is how long to go on while no message is answered.
	Patience time.Duration
	// Progress, if set, is told the number of lines read, a few times a second.
	Progress func(lines int)
}

// A Tally says what became of the lines that were read.
type Tally struct {
	Sent   int `json:"sent"`
	Failed int `json:"failed"`
	// Unconfirmed messages had no answer when the feed gave up.
	Unconfirmed int `json:"unconfirmed"`
	// Skipped lines were blank.
	Skipped int `json:"skipped"`
}

type feeder struct {
	Messages
	Tally
	conn *client.Client
	// failure is the first, unless a later one ended the feed.
	failure error
	// halted means that later lines would fail too, and gaveUp that waiting for
	// the earlier ones has been tried.
	halted, gaveUp bool
}

// Send sends the lines until they or ctx end, and then waits for their answers
// unless linger ends. A message that its handler refuses does not stop the rest,
// but one that cannot be delivered does.
func (m Messages) Send(ctx, linger context.Context, conn *client.Client, lines iter.Seq2[[]byte, error]) (Tally, error) {
	f := &feeder{Messages: m, conn: conn}
	err := f.queue(ctx, lines)
	if !f.gaveUp {
		err = errors.Join(err, f.flush(linger))
	}
	f.Sent -= f.Failed + f.Unconfirmed
	return f.Tally, errors.Join(f.failure, err)
}

func (f *feeder) queue(ctx context.Context, lines iter.Seq2[[]byte, error]) error {
	sending, stall := context.WithCancel(ctx)
	defer stall()
	watchdog := time.AfterFunc(time.Hour, stall)
	watchdog.Stop()
	atOnce, cancel := context.WithCancel(ctx)
	cancel()

	n, shown := 0, time.Now()
	for line, err := range lines {
		if n++; err != nil {
			return err
		}
		if len(bytes.TrimSpace(line)) == 0 {
			f.Skipped++
			continue
		}
		watchdog.Reset(f.Patience)
		err := f.conn.Send(sending, f.App, f.Service, line, f.Options...)
		watchdog.Stop()
		f.collect(atOnce)
		if err != nil {
			if sending.Err() != nil && ctx.Err() == nil {
				err = f.giveUp()
			}
			return fmt.Errorf("stopped before line %d: %w", n, err)
		}
		// The first message goes alone, so that a wrong name fails only once.
		if f.Sent++; f.Sent == 1 {
			if err := f.flush(ctx); err != nil {
				return err
			}
		}
		if f.halted {
			return fmt.Errorf("stopped after line %d", n)
		}
		if f.Progress != nil && time.Since(shown) > 200*time.Millisecond {
			f.Progress(n)
			shown = time.Now()
		}
	}
	return nil
}

// undeliverable are the failures that the next line would meet too.
var undeliverable = []error{client.ErrNotFound, client.ErrNoService, client.ErrNotAuthorized, client.ErrBanned, client.ErrRevoked}

// collect counts the answers that have come by the end of ctx.
func (f *feeder) collect(ctx context.Context) {
	f.Unconfirmed = 0
	e, ok := errors.AsType[*client.SendError](f.conn.Flush(ctx))
	if !ok {
		return
	}
	f.Failed, f.Unconfirmed = f.Failed+e.Failed, e.Pending
	if e.Failed == 0 || f.halted {
		return
	}
	f.halted = !client.MaybeRan(e.Err) && slices.ContainsFunc(undeliverable, func(code error) bool { return errors.Is(e.Err, code) })
	if f.failure == nil || f.halted {
		f.failure = e.Err
	}
}

// flush waits for the answers for as long as they keep coming.
func (f *feeder) flush(ctx context.Context) error {
	for {
		before := f.Unconfirmed
		round, cancel := context.WithTimeout(ctx, f.Patience)
		f.collect(round)
		cancel()
		switch {
		case f.Unconfirmed == 0:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case f.Unconfirmed >= before:
			return f.giveUp()
		}
	}
}

func (f *feeder) giveUp() error {
	f.gaveUp = true
	return client.Errorf(client.ErrDeadline, "%s/%s has handled no message for %v", f.App, f.Service, f.Patience)
}
