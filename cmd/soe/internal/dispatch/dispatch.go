// Package dispatch moves messages from a queue into apps' mailboxes.
//
// It works on one batch at a time: check, post, commit. A record is committed
// only when each of its posts is in a mailbox or in the file of invalid
// messages. While one is in neither, nothing more is read, and that is the pause.
package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/script"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
)

// Config sets a dispatcher up.
type Config struct {
	// Name tells dispatchers apart in the console.
	Name string
	// Client should have a long Timeout: a post that outlasts an outage is stored
	// once, and one that is given up and made again may be stored twice.
	Client *client.Client
	Source source.Source
	Rules
	// InvalidPath is the file to which invalid messages are added.
	InvalidPath string
	Logger      *slog.Logger
}

// Rules say which messages are valid, and where they go.
type Rules struct {
	// To is "app/service". It may be empty if there is a Script.
	To     string
	Script *script.File
	// JSON requires each message to be one JSON value.
	JSON     bool
	MaxValue int
	// Order is ByKey, ByPartition or Unordered. OrderField, if set, is the member
	// of a JSON object that is the key.
	Order, OrderField string
}

// A Tally counts what a dispatcher has done.
type Tally struct {
	Posted uint64 `json:"posted"`
	// Dropped counts the messages that the script wanted none of.
	Dropped uint64 `json:"dropped"`
	Invalid uint64 `json:"invalid"`
}

const (
	// finishGrace is for the posts in flight when a batch must be given back.
	finishGrace   = 3 * time.Second
	commitTimeout = 10 * time.Second
	closeTimeout  = 3 * time.Second

	minBackoff, maxBackoff = 20 * time.Millisecond, time.Second
)

type dispatcher struct {
	Config
	figures *figures
}

// Run dispatches until ctx or the source ends, and closes the source. It waits
// out every failure of the cluster and of the queue.
func Run(ctx context.Context, cfg Config) (Tally, error) {
	d := &dispatcher{Config: cfg, figures: newFigures(time.Now())}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() { d.reportAll(background) })
	if d.Script != nil {
		helpers.Go(func() { d.Script.Watch(background) })
	}
	d.readAll(ctx)

	closing, cancel := context.WithTimeout(background, closeTimeout)
	defer cancel()
	err := d.Source.Close(closing)
	stop()
	helpers.Wait()
	return d.figures.tally(), err
}

func (d *dispatcher) readAll(ctx context.Context) {
	for backoff := minBackoff; ctx.Err() == nil; {
		batch, err := d.Source.Read(ctx)
		if len(batch.Records) > 0 {
			done := d.settle(ctx, batch)
			committing, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
			if err = d.Source.Commit(committing, done); err != nil {
				d.Logger.Warn("cannot commit, so messages may be read again", "error", err)
			}
			cancel()
		} else if errors.Is(err, source.ErrEnd) {
			return
		}
		if ctx.Err() != nil {
			return
		}
		if d.figures.sourceSaid(err); err == nil {
			backoff = minBackoff
			continue
		}
		sleep(ctx, backoff)
		backoff = min(2*backoff, maxBackoff)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// atFault reports whether a post was refused for what it is. Anything else,
// unknown codes included, may pass, and must not cost the message its place.
func atFault(err error) bool {
	for _, code := range []client.Code{client.ErrNotFound, client.ErrNotAuthorized, client.ErrTooLarge, client.ErrBadRequest, client.ErrLimit} {
		if errors.Is(err, code) {
			return true
		}
	}
	return false
}
