package dispatch

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
	"github.com/soe-router/soe/internal/wait"
)

// maxRoutedBytes bounds the bytes of the posts that are made before any is sent, because a
// script may turn a small batch into a great deal of output.
const maxRoutedBytes = 16 << 20

// BufferLimits say how far the dispatcher reads past a message that waits for a full
// mailbox. It stops at whichever it reaches first, so a zero in either stops it at once.
type BufferLimits struct {
	// Messages counts the records from the oldest that waits to the last that was read.
	Messages int
	// Bytes is the size of those records, and of the posts that wait.
	Bytes int
}

// A buffer holds the records that were read and are not yet committed. Usually that is one
// batch, which is posted and committed in one round. While a mailbox is full, its posts wait
// here and later batches are added, so that the posts to other addresses go on.
//
// A record leaves only after all earlier ones, since most sources keep just one position.
type buffer struct {
	*dispatcher
	records     []*record // oldest first, as the source holds them
	recordBytes int
	routed      int  // how many of the records the rules have been applied to
	progressed  bool // a record has been finished since the last commit

	outbox  outbox
	invalid []invalidMessage // not yet written to the file
	// invalidRetry says when to try that file again. It is zero unless a write has failed.
	invalidRetry retry
	readRetry    retry // the same for the source
}

// A record is one of a buffer's records.
type record struct {
	source.Record
	readAt time.Time
	// unfinished counts its posts that are neither in a mailbox nor in the file of invalid messages.
	unfinished int
}

// size returns about how much memory the record takes here and in its source.
func (r *record) size() int {
	const overhead = 256
	n := overhead + len(r.ID) + len(r.Key) + len(r.Value)
	for name, value := range r.Headers {
		n += len(name) + len(value)
	}
	return n
}

// process posts and commits a batch, and any that it reads while that one waits. If ctx
// ends or the records are revoked first, it gives the rest back to the source.
func (d *dispatcher) process(ctx context.Context, first source.Batch) {
	// Retries stop at once, but posts in flight get a grace period. A cancelled post may
	// have been stored all the same, and would then be repeated.
	retryCtx, stopRetrying := context.WithCancel(ctx)
	defer stopRetrying()
	postCtx, cancelPosts := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelPosts()
	go func() {
		select {
		case <-first.Revoked:
			stopRetrying()
		case <-retryCtx.Done():
		}
		wait.Sleep(postCtx, inFlightGrace)
		cancelPosts()
	}()

	b := &buffer{dispatcher: d}
	defer d.stats.setBuffer(bufferStats{}, time.Time{})
	b.add(first.Records)
	for {
		b.route()
		b.post(postCtx)
		b.writeInvalid()
		b.commit(ctx)
		if len(b.records) == 0 {
			return
		}
		b.publish()
		idle := b.idleTime()
		switch stopping := retryCtx.Err() != nil; {
		case stopping && (idle > 0 || postCtx.Err() != nil):
			b.release(ctx)
			return
		case stopping:
		case b.mayReadAhead() && b.readRetry.due(time.Now()):
			// A revocation must not interrupt the source, which would take that for a failure.
			b.readAhead(ctx, idle)
		default:
			wait.Sleep(retryCtx, idle)
		}
	}
}

func (b *buffer) add(records []source.Record) {
	now := time.Now()
	for _, read := range records {
		r := &record{Record: read, readAt: now}
		b.records, b.recordBytes = append(b.records, r), b.recordBytes+r.size()
	}
	b.stats.recordRead(len(records))
}

// mayRoute reports whether a record waits for the rules, and its posts would have room.
func (b *buffer) mayRoute() bool {
	return b.routed < len(b.records) && b.outbox.bytes < b.Buffer.Bytes+maxRoutedBytes
}

// route applies the rules to the next records, until their posts reach maxRoutedBytes.
func (b *buffer) route() {
	for limit := b.outbox.bytes + maxRoutedBytes; b.mayRoute() && b.outbox.bytes < limit; b.routed++ {
		r := b.records[b.routed]
		messages, err := b.apply(r.Record)
		r.unfinished = len(messages)
		if err != nil {
			r.unfinished = 1
			b.invalid = append(b.invalid, invalidMessage{record: r, to: b.To, reason: err})
		} else if len(messages) == 0 {
			b.progressed = true
			b.stats.recordDropped()
		}
		for _, m := range messages {
			b.outbox.add(pendingPost{Message: m, record: r})
		}
	}
}

// finish notes that one of a record's posts is in a mailbox or in the file of invalid messages.
func (b *buffer) finish(r *record) {
	r.unfinished--
	b.progressed = b.progressed || r.unfinished == 0
}

// post makes one attempt at the posts that are due.
func (b *buffer) post(ctx context.Context) {
	send := func(messages []client.Message) []error {
		b.stats.setPostingSince(time.Now())
		defer b.stats.setPostingSince(time.Time{})
		return b.Client.PostBatch(ctx, messages)
	}
	b.outbox.attempt(send, func(p pendingPost, err error, now time.Time) {
		switch {
		case err == nil:
			b.finish(p.record)
			b.stats.recordPosted(appOf(p.App), now.Sub(p.record.readAt), now)
		case isPermanent(err):
			b.invalid = append(b.invalid, invalidMessage{record: p.record, to: p.App + "/" + p.Service, reason: err})
		default:
			b.stats.recordBackpressure(appOf(p.App), err, now)
		}
	})
}

// writeInvalid appends the invalid messages to their file. They count as finished only
// once they are on disk.
func (b *buffer) writeInvalid() {
	now := time.Now()
	if len(b.invalid) == 0 || !b.invalidRetry.due(now) {
		return
	}
	if err := appendInvalid(b.InvalidPath, b.invalid); err != nil {
		b.stats.recordBackpressure("", err, now)
		b.invalidRetry.postpone(now, 0)
		return
	}
	for _, v := range b.invalid {
		b.finish(v.record)
		address, _, _ := strings.Cut(v.to, "/")
		app := appOf(address)
		if errors.Is(v.reason, client.ErrNotFound) || errors.Is(v.reason, client.ErrNotAuthorized) {
			app = "" // This dispatcher does not post to that app, so it gets no row in the report.
		}
		b.stats.recordInvalid(app, v.record.ID+": "+v.reason.Error(), now)
	}
	b.invalid, b.invalidRetry = nil, retry{}
}

// commit tells the source which records are finished, and drops those that it then no longer
// holds. It runs even after ctx has ended, since otherwise the next run would post them again.
func (b *buffer) commit(ctx context.Context) {
	if !b.progressed {
		return
	}
	b.progressed = false
	done := make([]bool, len(b.records))
	for i, r := range b.records[:b.routed] {
		done[i] = r.unfinished == 0
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	err := b.Source.Commit(ctx, done)
	if err != nil {
		b.Logger.Warn("cannot commit, so messages may be read again", "error", err)
	}
	b.stats.setSourceError(err)

	n := source.DonePrefix(done)
	for _, r := range b.records[:n] {
		b.recordBytes -= r.size()
	}
	clear(b.records[:n])
	b.records, b.routed = b.records[n:], b.routed-n
}

func (b *buffer) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	b.Source.Release(ctx)
}

// idleTime returns how long it is until there is work on the records that are held.
func (b *buffer) idleTime() time.Duration {
	if b.mayRoute() {
		return 0
	}
	idle := b.outbox.idleTime()
	if len(b.invalid) > 0 {
		idle = min(idle, time.Until(b.invalidRetry.at))
	}
	return max(idle, 0)
}

// mayReadAhead reports whether the buffer has room, and only full mailboxes hold it up. Any
// other obstacle would stop the later records too.
func (b *buffer) mayReadAhead() bool {
	hasRoom := len(b.records) < b.Buffer.Messages && b.recordBytes+b.outbox.bytes < b.Buffer.Bytes
	return hasRoom && b.routed == len(b.records) && len(b.invalid) == 0 && b.outbox.onlyFullMailboxes()
}

// readAhead adds the source's next batch, if one comes within maxWait.
func (b *buffer) readAhead(ctx context.Context, maxWait time.Duration) {
	batch, err := b.Source.Read(ctx, maxWait)
	b.add(batch.Records)
	if err == nil {
		b.readRetry = retry{}
	} else {
		b.readRetry.postpone(time.Now(), 0)
	}
	// The source's end is met again once the buffer is empty.
	if ctx.Err() == nil && !errors.Is(err, source.ErrEnd) {
		b.stats.setSourceError(err)
	}
}

// publish passes the buffer's state to the statistics.
func (b *buffer) publish() {
	refused := len(b.invalid) > 0 || b.outbox.anyRefused()
	b.stats.setBuffer(bufferStats{
		messages: len(b.records), bytes: b.recordBytes + b.outbox.bytes, oldest: b.records[0].readAt,
		waiting: b.outbox.countByApp(), paused: refused && !b.mayReadAhead(),
	}, time.Now())
}
