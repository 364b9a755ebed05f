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

// maxPendingBytes bounds the bytes of the posts that wait to be stored, because a script
// may turn a small batch into a great deal of output.
const maxPendingBytes = 16 << 20

// A batchState tracks one batch until each of its records is stored or set aside.
type batchState struct {
	*dispatcher
	records []source.Record
	readAt  time.Time
	// unfinished has an entry for each record that has been routed. It counts the
	// record's posts that are neither in a mailbox nor in the file of invalid messages.
	unfinished []int
	posts      []pendingPost    // not yet stored, in order
	invalid    []invalidMessage // not yet written to the file
}

// A pendingPost is a message that is not yet in its mailbox.
type pendingPost struct {
	client.Message
	record int // an index into batchState.records
	// retriedNotFound is set after the first not_found. That error is retried once,
	// because the client may have cached the ID of an app that was removed and added
	// again.
	retriedNotFound bool
}

// processBatch posts a batch, and returns which records may be committed. That is all of
// them, unless ctx ends or the batch is revoked.
func (d *dispatcher) processBatch(ctx context.Context, batch source.Batch) []bool {
	// Retries stop at once, but posts in flight get a grace period. A cancelled post may
	// have been stored all the same, and would then be repeated.
	retryCtx, stopRetrying := context.WithCancel(ctx)
	defer stopRetrying()
	postCtx, cancelPosts := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelPosts()
	go func() {
		select {
		case <-batch.Revoked:
			stopRetrying()
		case <-retryCtx.Done():
		}
		wait.Sleep(postCtx, inFlightGrace)
		cancelPosts()
	}()

	s := &batchState{dispatcher: d, records: batch.Records, readAt: time.Now()}
	for len(s.unfinished) < len(s.records) {
		s.routeMore()
		drained := s.drain(retryCtx, postCtx)
		if !drained {
			break
		}
	}
	done := make([]bool, len(s.records))
	for i, parts := range s.unfinished {
		done[i] = parts == 0
	}
	return done
}

// routeMore applies the rules to the next records, until their posts reach
// maxPendingBytes.
func (s *batchState) routeMore() {
	for size := 0; size < maxPendingBytes && len(s.unfinished) < len(s.records); {
		i := len(s.unfinished)
		messages, err := s.apply(s.records[i])
		s.unfinished = append(s.unfinished, len(messages))
		if err != nil {
			s.unfinished[i] = 1
			s.invalid = append(s.invalid, invalidMessage{record: i, to: s.To, reason: err})
		} else if len(messages) == 0 {
			s.stats.recordDropped()
		}
		for _, m := range messages {
			s.posts = append(s.posts, pendingPost{Message: m, record: i})
			size += storedSize(m)
		}
	}
}

// storedSize returns a little more than the bytes that a message takes in a mailbox.
func storedSize(m client.Message) int {
	const overhead = 128
	n := overhead + len(m.Payload) + len(m.OrderKey)
	for name, value := range m.Headers {
		n += 3 + len(name) + len(value)
	}
	return n
}

// drain stores or sets aside all that has been routed. It returns false if retryCtx ends
// first. After backpressure it sends one post, and doubles that window while posts
// succeed, because even a refused post costs the cluster a commit.
func (s *batchState) drain(retryCtx, postCtx context.Context) bool {
	window, backoff := len(s.posts), wait.Backoff{Min: minBackoff, Max: maxBackoff}
	for len(s.posts)+len(s.invalid) > 0 {
		before := len(s.posts)
		err := s.post(postCtx, min(window, before))
		if failure := s.writeInvalid(); failure != nil {
			s.stats.recordBackpressure("", failure, time.Now())
			err = failure
		}
		if len(s.posts) < before {
			backoff.Reset()
		}
		if err == nil {
			window = min(2*window, len(s.posts))
			continue
		}
		if !wait.Sleep(retryCtx, backoff.Next()) {
			return false
		}
		window = 1
	}
	return true
}

// post makes one attempt at the first n posts, and returns any temporary error. Once a
// post has failed temporarily, the client stores no later one for that address, so
// retrying the remainder keeps their order.
func (s *batchState) post(ctx context.Context, n int) (backpressure error) {
	if n == 0 {
		return nil
	}
	messages := make([]client.Message, n)
	for i := range messages {
		messages[i] = s.posts[i].Message
	}
	s.stats.setPostingSince(time.Now())
	results := s.Client.PostBatch(ctx, messages)
	s.stats.setPostingSince(time.Time{})
	now := time.Now()
	var remaining []pendingPost
	for i, p := range s.posts[:n] {
		switch {
		case results == nil || results[i] == nil:
			s.unfinished[p.record]--
			s.stats.recordPosted(appOf(p.App), now.Sub(s.readAt), now)
		case errors.Is(results[i], client.ErrNotFound) && !p.retriedNotFound:
			p.retriedNotFound = true
			remaining = append(remaining, p)
		case isPermanent(results[i]):
			s.invalid = append(s.invalid, invalidMessage{record: p.record, to: p.App + "/" + p.Service, reason: results[i]})
		default:
			backpressure = results[i]
			s.stats.recordBackpressure(appOf(p.App), backpressure, now)
			remaining = append(remaining, p)
		}
	}
	s.posts = s.posts[n-len(remaining):]
	copy(s.posts, remaining)
	return backpressure
}

// writeInvalid appends the invalid messages to their file. They count as finished only
// once they are on disk.
func (s *batchState) writeInvalid() error {
	if len(s.invalid) == 0 {
		return nil
	}
	if err := appendInvalid(s.InvalidPath, s.records, s.invalid); err != nil {
		return err
	}
	for _, v := range s.invalid {
		s.unfinished[v.record]--
		address, _, _ := strings.Cut(v.to, "/")
		app := appOf(address)
		if errors.Is(v.reason, client.ErrNotFound) || errors.Is(v.reason, client.ErrNotAuthorized) {
			app = "" // This dispatcher does not post to that app, so it gets no row in the report.
		}
		s.stats.recordInvalid(app, s.records[v.record].ID+": "+v.reason.Error(), time.Now())
	}
	s.invalid = nil
	return nil
}
