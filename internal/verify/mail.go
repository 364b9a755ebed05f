package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

const (
	mailService = "mail"
	// Each poster has one key, and rests while so many of its messages wait.
	posters, mailBacklog = 4, 8 * burst
	postPause            = 5 * time.Millisecond
	// mailBackoff keeps the failures that are planned from slowing the run.
	mailBackoff = 10 * time.Millisecond
)

// A stream is one poster's messages, by number.
type stream struct {
	begun, stored uint64
	// finished is the highest that a handler has finished, and failed the highest
	// whose planned failure has run.
	finished, failed uint64
	// missing were passed over. Those up to unsure were never acknowledged.
	missing []uint64
	unsure  uint64
}

// failsOnce picks the messages whose first attempt fails, so that later ones
// with their key must wait for a retry.
func (id callID) failsOnce() bool { return id.mix()>>9%128 == 0 }

func (c *Checker) mailViolation(kind Kind, id callID, detail string) {
	c.find(Finding{Kind: kind, Detail: fmt.Sprintf("message %d of poster %d %s", id.number, id.caller, detail)}, 1)
}

// beginPosts numbers a poster's next batch, or none if too many wait.
func (c *Checker) beginPosts(poster uint32) (ids []callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := &c.streams[poster]; s.stored < s.finished+mailBacklog {
		for range burst {
			s.begun++
			ids = append(ids, callID{poster, s.begun})
		}
	}
	return ids
}

// posted records what PostBatch returned.
func (c *Checker) posted(ids []callID, results []error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, id := range ids {
		s := &c.streams[id.caller]
		if results == nil || results[i] == nil {
			s.stored = id.number
			continue
		}
		s.unsure = id.number
		c.mailViolation(Lost, id, fmt.Sprint("could not be posted: ", results[i]))
	}
}

var errPlanned = errors.New("this attempt fails on purpose")

// delivered records one attempt, and returns what its handler is to.
func (c *Checker) delivered(payload []byte, attempt int) error {
	id, intact := parsePayload(payload)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !intact || id.caller >= posters || id.number == 0 || id.number > c.streams[id.caller].begun {
		c.find(Finding{Kind: Wrong, Detail: fmt.Sprintf("the mailbox delivered %d bytes that no one posted", len(payload))}, 1)
		return nil
	}
	s := &c.streams[id.caller]
	if i := slices.Index(s.missing, id.number); i >= 0 {
		s.missing = slices.Delete(s.missing, i, i+1)
		c.mailViolation(Reordered, id, "ran after a later one with its key")
		return nil
	}
	fails := attempt == 1 && id.failsOnce()
	if id.number <= s.finished || fails && id.number == s.failed {
		c.mailViolation(Repeated, id, fmt.Sprintf("ran again, as attempt %d", attempt))
		return nil
	}
	if fails {
		s.failed = id.number
		return errPlanned
	}
	for passed := max(s.finished, s.unsure) + 1; passed < id.number && len(s.missing) < remembered; passed++ {
		s.missing = append(s.missing, passed)
	}
	s.finished = id.number
	c.report.Messages++
	return nil
}

// mailReached reports whether each poster's messages have been handled up to its number.
func (c *Checker) mailReached(number func(poster int, s *stream) uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.streams {
		if s := &c.streams[i]; max(s.finished, s.unsure) < number(i, s) {
			return false
		}
	}
	return true
}

// endMail counts as lost what was acknowledged and has not arrived.
func (c *Checker) endMail() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.streams {
		s := &c.streams[i]
		for s.finished = max(s.finished, s.unsure); s.finished < s.stored; s.finished++ {
			s.missing = append(s.missing, s.finished+1)
		}
		for _, number := range s.missing {
			c.mailViolation(Lost, callID{uint32(i), number}, "was acknowledged, and never arrived")
		}
		s.missing = nil
	}
}

// setBackoff goes on through a failover, since the change can be made twice.
func setBackoff(ctx context.Context, cluster *admin.Client, app string) error {
	for {
		_, err := cluster.SetMailboxLimits(ctx, app, admin.MailboxLimits{BackoffMS: mailBackoff.Milliseconds()})
		if !errors.Is(err, client.ErrOutcomeUnknown) || ctx.Err() != nil {
			return err
		}
	}
}

func (l *Load) handleMail(_ context.Context, req *client.Request) ([]byte, error) {
	return nil, l.delivered(req.Payload, cmp.Or(req.Delivery, new(client.Delivery)).Attempt)
}

func (l *Load) postBurst(conn *client.Client, poster uint32) error {
	defer time.Sleep(postPause)
	l.posting.RLock()
	defer l.posting.RUnlock()
	ids := l.beginPosts(poster)
	messages := make([]client.Message, len(ids))
	for i, id := range ids {
		messages[i] = client.Message{App: l.provider.App, Service: mailService, Payload: id.payload(), OrderKey: fmt.Sprint("poster-", poster)}
	}
	results := conn.PostBatch(l.calling, messages)
	l.posted(ids, results)
	return errors.Join(results...)
}

// SettleMail waits until a message that each poster began after now has
// arrived. Unlike Settle, it needs a quorum.
func (l *Load) SettleMail(ctx context.Context) error {
	l.mu.Lock()
	streams := slices.Clone(l.streams)
	l.mu.Unlock()
	for !l.mailReached(func(poster int, _ *stream) uint64 { return streams[poster].begun + 1 }) {
		select {
		case <-ctx.Done():
			return fmt.Errorf("some posters' messages do not arrive: %w", context.Cause(ctx))
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// WithoutPosts runs f while nothing is posted, so that the log comes to rest.
func (l *Load) WithoutPosts(f func()) {
	l.posting.Lock()
	defer l.posting.Unlock()
	f()
}

// drainMail gives the acknowledged messages as long to arrive as a call has.
func (l *Load) drainMail() {
	for end := time.Now().Add(l.provider.Timeout); l.calling.Err() == nil && time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		if l.mailReached(func(_ int, s *stream) uint64 { return s.stored }) {
			break
		}
	}
	l.endMail()
}
