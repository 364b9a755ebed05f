// Package dispatch moves messages from a queue into apps' mailboxes.
//
// It reads a batch from a [source.Source], validates and routes each record by the [Rules],
// posts the results, and commits. A record is committed only when each of its posts is in a
// mailbox or in the file of invalid messages, so nothing is lost.
//
// Posts to a full mailbox wait in memory, and the dispatcher reads on for the other apps
// as far as its [BufferLimits] allow. Then it pauses, as it does at once in an outage.
package dispatch

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/script"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
	"github.com/soe-router/soe/internal/wait"
)

// Config holds a dispatcher's settings.
type Config struct {
	// Name tells dispatchers apart in the console.
	Name string
	// Client should have a long Timeout. A post that waits out an outage is stored once,
	// but one that times out and is made again may be stored twice.
	Client *client.Client
	Source source.Source
	Rules
	Buffer BufferLimits
	// InvalidPath is the file to which invalid messages are added.
	InvalidPath string
	// Metrics, if set, is where /metrics is served.
	Metrics net.Listener
	Logger  *slog.Logger
}

// Rules say which messages are valid, and where they go.
type Rules struct {
	// To is "app/service". It may be empty if there is a Script.
	To     string
	Script *script.File
	// JSON requires each message to be one JSON value.
	JSON bool
	// MaxValue is the size in bytes of the largest valid message.
	MaxValue int
	// Order is ByKey, ByPartition or Unordered. OrderField, if set, is the member
	// of a JSON object that is the key.
	Order, OrderField string
}

// Totals count what a dispatcher has done.
type Totals struct {
	Posted uint64 `json:"posted"`
	// Dropped counts the messages for which the script returned no post.
	Dropped uint64 `json:"dropped"`
	Invalid uint64 `json:"invalid"`
}

const (
	// inFlightGrace is how long posts in flight may still take once the dispatcher is
	// stopping or its records have been revoked.
	inFlightGrace = 3 * time.Second
	commitTimeout = 10 * time.Second
	closeTimeout  = 3 * time.Second
	// idleReadWait is how long a read may wait while no record is held.
	idleReadWait = time.Minute

	minBackoff, maxBackoff = 20 * time.Millisecond, time.Second
)

type dispatcher struct {
	Config
	stats *stats
	// unlisted says that the leader takes no reports with this key. Only reportLoop uses it.
	unlisted bool
}

// Run dispatches until ctx or the source ends, and closes the source. It waits
// out every failure of the cluster and of the queue, except source.ErrNotJSONLines.
func Run(ctx context.Context, cfg Config) (Totals, error) {
	d := &dispatcher{Config: cfg, stats: newStats(time.Now())}
	if address, _, err := SplitTarget(d.To); err == nil {
		d.stats.addTarget(appOf(address), time.Now())
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { d.reportLoop(background) })
	if d.Script != nil {
		workers.Go(func() { d.Script.Watch(background) })
	}
	if d.Metrics != nil {
		workers.Go(func() { d.serveMetrics(background, d.Metrics) })
	}
	err := d.dispatchLoop(ctx)

	closeCtx, cancel := context.WithTimeout(background, closeTimeout)
	defer cancel()
	err = errors.Join(err, d.Source.Close(closeCtx))
	stop()
	workers.Wait()
	return d.stats.totals(), err
}

// dispatchLoop reads, posts and commits batches until ctx or the source ends.
func (d *dispatcher) dispatchLoop(ctx context.Context) error {
	backoff := wait.Backoff{Min: minBackoff, Max: maxBackoff}
	for ctx.Err() == nil {
		batch, err := d.Source.Read(ctx, idleReadWait)
		switch {
		case len(batch.Records) > 0:
			d.process(ctx, batch)
			backoff.Reset()
			continue
		case errors.Is(err, source.ErrEnd):
			return nil
		case errors.Is(err, source.ErrNotJSONLines):
			d.stats.setSourceError(err) // for the last report
			return err
		}
		if ctx.Err() != nil {
			return nil
		}
		d.stats.setSourceError(err)
		if err == nil {
			backoff.Reset()
		} else {
			wait.Sleep(ctx, backoff.Next())
		}
	}
	return nil
}

// isPermanent reports whether a post was refused for a reason that a retry cannot
// change. Any other error, including an unknown code, is treated as temporary, so that
// the message is not set aside by mistake.
func isPermanent(err error) bool {
	for _, code := range []client.Code{client.ErrNotFound, client.ErrNotAuthorized, client.ErrTooLarge, client.ErrBadRequest, client.ErrLimit} {
		if errors.Is(err, code) {
			return true
		}
	}
	return false
}
