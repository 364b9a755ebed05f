package linesend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
)

// progressInterval is the shortest time between two calls of Input.Progress.
const progressInterval = 200 * time.Millisecond

// A Sender sends lines to a service as one-way messages.
type Sender struct {
	App, Service string
	Options      []client.CallOption
	// StallTimeout is how long to go on while no message is answered.
	StallTimeout time.Duration
}

// sendState is one run of a Sender. Until the run ends, Sent counts every message that
// was handed to the client, including those that have since failed.
type sendState struct {
	Sender
	Totals
	conn *client.Client
	// failure is the first message's error, unless a later error stopped the run.
	failure error
	// undeliverable is set after an error that later lines would meet too.
	undeliverable bool
	// stalled is set once StallTimeout has passed without an answer, so waiting again is useless.
	stalled bool
}

// Send sends the lines until they end or ctx does. It then waits for their answers,
// unless drainCtx ends. A message that its handler refuses does not stop the rest, but
// one that cannot be delivered does.
func (sender Sender) Send(ctx, drainCtx context.Context, conn *client.Client, in Input) (Totals, error) {
	s := &sendState{Sender: sender, conn: conn}
	err := s.sendAll(ctx, in)
	if !s.stalled {
		err = errors.Join(err, s.flush(drainCtx))
	}
	s.Sent -= s.Failed + s.Unconfirmed
	return s.Totals, errors.Join(s.failure, err)
}

// sendAll hands each line to the client, which blocks while its send window is full.
func (s *sendState) sendAll(ctx context.Context, in Input) error {
	sendCtx, cancelSend := context.WithCancel(ctx)
	defer cancelSend()
	// The watchdog runs only during a send, so waiting for input is not a stall.
	watchdog := time.AfterFunc(time.Hour, cancelSend)
	watchdog.Stop()
	// With an expired context, collect counts the answers so far and does not wait.
	expired, cancel := context.WithCancel(ctx)
	cancel()

	n, lastProgress := 0, time.Now()
	for line, err := range in.Lines {
		n++
		if err != nil {
			return err
		}
		if isBlank(line) {
			s.Skipped++
			continue
		}
		watchdog.Reset(s.StallTimeout)
		err := s.conn.Send(sendCtx, s.App, s.Service, line, s.Options...)
		watchdog.Stop()
		s.collect(expired)
		if err != nil {
			if sendCtx.Err() != nil && ctx.Err() == nil {
				err = s.stall()
			}
			return fmt.Errorf("stopped before line %d: %w", n, err)
		}
		s.Sent++
		// The first message goes alone, so that a wrong name fails only once.
		if s.Sent == 1 {
			if err := s.flush(ctx); err != nil {
				return err
			}
		}
		if s.undeliverable {
			return fmt.Errorf("stopped after line %d", n)
		}
		if in.Progress != nil && time.Since(lastProgress) > progressInterval {
			in.Progress(n)
			lastProgress = time.Now()
		}
	}
	return nil
}

// undeliverableCodes are the failures that the next line would meet too.
var undeliverableCodes = []error{
	client.ErrNotFound, client.ErrNoService, client.ErrOffline, client.ErrNotAuthorized, client.ErrBanned, client.ErrRevoked, client.ErrKeyExpired,
}

// collect waits for the outstanding answers until ctx ends, and counts the failures
// among them.
func (s *sendState) collect(ctx context.Context) {
	s.Unconfirmed = 0
	e, ok := errors.AsType[*client.SendError](s.conn.Flush(ctx))
	if !ok {
		return
	}
	s.Failed, s.Unconfirmed = s.Failed+e.Failed, e.Pending
	if e.Failed == 0 || s.undeliverable {
		return
	}
	s.undeliverable = !client.MaybeRan(e.Err) && slices.ContainsFunc(undeliverableCodes, func(code error) bool { return errors.Is(e.Err, code) })
	if s.failure == nil || s.undeliverable {
		s.failure = e.Err
	}
}

// flush waits for the answers for as long as they keep coming.
func (s *sendState) flush(ctx context.Context) error {
	for {
		before := s.Unconfirmed
		roundCtx, cancel := context.WithTimeout(ctx, s.StallTimeout)
		s.collect(roundCtx)
		cancel()
		switch {
		case s.Unconfirmed == 0:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case s.Unconfirmed >= before:
			return s.stall()
		}
	}
}

// stall marks the run as stalled, and returns the error that says so.
func (s *sendState) stall() error {
	s.stalled = true
	return client.Errorf(client.ErrDeadline, "%s/%s has handled no message for %v", s.App, s.Service, s.StallTimeout)
}
