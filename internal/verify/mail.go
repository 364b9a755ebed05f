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
	"github.com/soe-router/soe/internal/wait"
)

const (
	mailService = "mail"
	// posterCount is how many workers post to the mailbox. Each has its own order key.
	posterCount = 4
	// maxMailBacklog is how many of a poster's messages may wait before it pauses.
	maxMailBacklog = 8 * burstSize
	postPause      = 5 * time.Millisecond
	// mailBackoff is short, so that the injected failures do not slow the run.
	mailBackoff = 10 * time.Millisecond
)

// A posterHistory tracks one poster's messages, which are numbered from 1.
type posterHistory struct {
	begun       uint64 // the highest number given out
	stored      uint64 // the highest that the cluster acknowledged
	unconfirmed uint64 // the highest whose post failed, so that it may or may not arrive
	finished    uint64 // the highest that a handler has finished
	failed      uint64 // the highest whose injected failure has run
	// missing lists acknowledged messages that a later one overtook, and that have not arrived since.
	missing []uint64
}

// failsOnce picks the messages whose first attempt fails, so that later ones
// with their key must wait for a retry.
func (id callID) failsOnce() bool { return id.hash()>>9%128 == 0 }

func (c *Checker) mailViolation(kind Kind, id callID, detail string) {
	c.addFinding(Finding{Kind: kind, Detail: fmt.Sprintf("message %d of poster %d %s", id.number, id.caller, detail)}, 1)
}

// beginPosts numbers a poster's next batch, or none if too many wait.
func (c *Checker) beginPosts(poster uint32) (ids []callID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := &c.posters[poster]; s.stored < s.finished+maxMailBacklog {
		for range burstSize {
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
		s := &c.posters[id.caller]
		if results == nil || results[i] == nil {
			s.stored = id.number
			continue
		}
		s.unconfirmed = id.number
		c.mailViolation(Lost, id, fmt.Sprint("could not be posted: ", results[i]))
	}
}

var errInjected = errors.New("this attempt fails on purpose")

// delivered records one delivery attempt, and returns the error that its handler must
// return.
func (c *Checker) delivered(payload []byte, attempt int) error {
	id, intact := parsePayload(payload)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !intact || id.caller >= posterCount || id.number == 0 || id.number > c.posters[id.caller].begun {
		c.addFinding(Finding{Kind: Wrong, Detail: fmt.Sprintf("the mailbox delivered %d bytes that no one posted", len(payload))}, 1)
		return nil
	}
	s := &c.posters[id.caller]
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
		return errInjected
	}
	for passed := max(s.finished, s.unconfirmed) + 1; passed < id.number && len(s.missing) < historySize; passed++ {
		s.missing = append(s.missing, passed)
	}
	s.finished = id.number
	c.report.Messages++
	return nil
}

// mailReached reports whether each poster's messages have been handled up to the number
// that the function gives for it.
func (c *Checker) mailReached(number func(poster int, s *posterHistory) uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.posters {
		if s := &c.posters[i]; max(s.finished, s.unconfirmed) < number(i, s) {
			return false
		}
	}
	return true
}

// endMail counts as lost what was acknowledged and has not arrived.
func (c *Checker) endMail() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.posters {
		s := &c.posters[i]
		s.finished = max(s.finished, s.unconfirmed)
		for s.finished < s.stored {
			s.finished++
			s.missing = append(s.missing, s.finished)
		}
		for _, number := range s.missing {
			c.mailViolation(Lost, callID{uint32(i), number}, "was acknowledged, and never arrived")
		}
		s.missing = nil
	}
}

// setBackoff sets the mailbox's backoff. It retries through a failover, because the
// change is idempotent.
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

// postBurst posts one batch of a poster's messages, and records the outcome.
func (l *Load) postBurst(conn *client.Client, poster uint32) error {
	defer time.Sleep(postPause)
	l.posting.RLock()
	defer l.posting.RUnlock()
	ids := l.beginPosts(poster)
	messages := make([]client.Message, len(ids))
	for i, id := range ids {
		messages[i] = client.Message{App: l.provider.App, Service: mailService, Payload: id.payload(), OrderKey: fmt.Sprint("poster-", poster)}
	}
	results := conn.PostBatch(l.callCtx, messages)
	l.posted(ids, results)
	return errors.Join(results...)
}

// SettleMail waits until a message that each poster began after now has
// arrived. Unlike Settle, it needs a quorum.
func (l *Load) SettleMail(ctx context.Context) error {
	l.mu.Lock()
	posters := slices.Clone(l.posters)
	l.mu.Unlock()
	for !l.mailReached(func(poster int, _ *posterHistory) uint64 { return posters[poster].begun + 1 }) {
		if !wait.Sleep(ctx, pollInterval) {
			return fmt.Errorf("some posters' messages do not arrive: %w", context.Cause(ctx))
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
	for end := time.Now().Add(l.provider.Timeout); l.callCtx.Err() == nil && time.Now().Before(end); time.Sleep(pollInterval) {
		if l.mailReached(func(_ int, s *posterHistory) uint64 { return s.stored }) {
			break
		}
	}
	l.endMail()
}
