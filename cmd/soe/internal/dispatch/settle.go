package dispatch

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch/source"
)

// maxHeld bounds the bytes of the posts that wait, since a script may make
// much of a small batch.
const maxHeld = 16 << 20

// A settlement takes one batch to safety.
type settlement struct {
	*dispatcher
	records []source.Record
	read    time.Time
	// open counts, for each record that was checked, its parts that are not yet safe.
	open    []int
	posts   []outgoing
	invalid []invalid
}

type outgoing struct {
	client.Message
	record int
	// doubted is set after one not_found, which may come of an id that the client
	// remembered from an app that was removed and added again.
	doubted bool
}

// settle returns which records are safe. That is all of them, unless ctx ends
// or the batch is recalled.
func (d *dispatcher) settle(ctx context.Context, batch source.Batch) []bool {
	// waiting ends at once, and posting only after a grace: a post that is
	// abandoned may have been stored, and will then be repeated.
	waiting, leave := context.WithCancel(ctx)
	defer leave()
	posting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	go func() {
		select {
		case <-batch.Revoked:
			leave()
		case <-waiting.Done():
		}
		sleep(posting, finishGrace)
		abandon()
	}()

	s := &settlement{dispatcher: d, records: batch.Records, read: time.Now()}
	for len(s.open) < len(s.records) {
		if s.checkMore(); !s.drain(waiting, posting) {
			break
		}
	}
	done := make([]bool, len(s.records))
	for i, parts := range s.open {
		done[i] = parts == 0
	}
	return done
}

func (s *settlement) checkMore() {
	for held := 0; held < maxHeld && len(s.open) < len(s.records); {
		i := len(s.open)
		messages, err := s.apply(s.records[i])
		s.open = append(s.open, len(messages))
		if err != nil {
			s.open[i] = 1
			s.invalid = append(s.invalid, invalid{record: i, to: s.To, reason: err})
		} else if len(messages) == 0 {
			s.figures.dropped()
		}
		for _, m := range messages {
			s.posts = append(s.posts, outgoing{Message: m, record: i})
			held += weight(m)
		}
	}
}

// weight is a little more than the bytes that a message takes in a mailbox.
func weight(m client.Message) int {
	const overhead = 128
	n := overhead + len(m.Payload) + len(m.OrderKey)
	for name, value := range m.Headers {
		n += 3 + len(name) + len(value)
	}
	return n
}

// drain reports whether it has left nothing open. After pushback it tries one
// post, and doubles that while all goes well: a refusal costs the cluster a commit too.
func (s *settlement) drain(waiting, posting context.Context) bool {
	window, backoff := len(s.posts), minBackoff
	for len(s.posts)+len(s.invalid) > 0 {
		before := len(s.posts)
		err := s.post(posting, min(window, before))
		if failure := s.setAside(); failure != nil {
			s.figures.pushedBack("", failure, time.Now())
			err = failure
		}
		if len(s.posts) < before {
			backoff = minBackoff
		}
		if err == nil {
			window = min(2*window, len(s.posts))
			continue
		}
		if sleep(waiting, backoff); waiting.Err() != nil {
			return false
		}
		window, backoff = 1, min(2*backoff, maxBackoff)
	}
	return true
}

// post makes one attempt at the first n posts, and returns any pushback. The
// client stores none of an app's posts after one that may yet succeed, so trying
// those that are left again keeps their order.
func (s *settlement) post(ctx context.Context, n int) (pushback error) {
	if n == 0 {
		return nil
	}
	messages := make([]client.Message, n)
	for i := range messages {
		messages[i] = s.posts[i].Message
	}
	s.figures.posting(time.Now())
	results := s.Client.PostBatch(ctx, messages)
	s.figures.posting(time.Time{})
	now := time.Now()
	var left []outgoing
	for i, p := range s.posts[:n] {
		switch {
		case results == nil || results[i] == nil:
			s.open[p.record]--
			s.figures.posted(p.App, now.Sub(s.read), now)
		case errors.Is(results[i], client.ErrNotFound) && !p.doubted:
			p.doubted = true
			left = append(left, p)
		case atFault(results[i]):
			s.invalid = append(s.invalid, invalid{record: p.record, to: p.App + "/" + p.Service, reason: results[i]})
		default:
			pushback = results[i]
			s.figures.pushedBack(p.App, pushback, now)
			left = append(left, p)
		}
	}
	s.posts = s.posts[n-len(left):]
	copy(s.posts, left)
	return pushback
}

func (s *settlement) setAside() error {
	if len(s.invalid) == 0 {
		return nil
	}
	if err := appendInvalid(s.InvalidPath, s.records, s.invalid); err != nil {
		return err
	}
	for _, v := range s.invalid {
		s.open[v.record]--
		app, _, _ := strings.Cut(v.to, "/")
		if errors.Is(v.reason, client.ErrNotFound) || errors.Is(v.reason, client.ErrNotAuthorized) {
			app = "" // it is not one that this dispatcher feeds
		}
		s.figures.setAside(app, s.records[v.record].ID+": "+v.reason.Error(), time.Now())
	}
	s.invalid = nil
	return nil
}
