package router

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/delivery"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// A mailService gives package delivery its goroutines, its clock and its way to
// the cluster. One goroutine commits posts, and another delivers messages.
type mailService struct {
	term      *term
	mailboxes *mailbox.State
	writer    *delivery.Writer
	deliverer *delivery.Deliverer
}

// startMailService must be called once the scheduler knows the apps, and before
// the term takes connections. whole is the state that the term begins with.
func startMailService(t *term, whole *fsm.Change) *mailService {
	r := t.router
	m := &mailService{term: t, mailboxes: r.cluster.State().Mail(), writer: delivery.NewWriter()}
	t.scheduler.SetCommitter(m.writer)
	m.deliverer = delivery.New(m.mailboxes, t.scheduler, m.writer, r.cfg.Limits.MaxPayload, m.level)
	m.deliverer.Follow(whole)
	r.spawn(func() { m.writer.Run(t.ctx, m.commit, m.committed) })
	r.spawn(m.deliver)
	return m
}

func (m *mailService) level() fsm.Level { return m.term.state().Level() }

// commit has no timeout: the posts wait as long as their callers do.
func (m *mailService) commit(entries [][]byte) ([]mailbox.Outcome, error) {
	t := m.term
	if limit := int64(t.router.cfg.Limits.MailboxBytes); m.level() >= fsm.Level1 {
		// Nodes may be configured differently, so the leader's limit is replicated.
		if _, stored := m.mailboxes.Total(); stored != limit {
			entries = slices.Clone(entries)
			entries[0] = append(mailbox.AppendTotalLimit(nil, limit), entries[0]...)
		}
	}
	commands, now := make([]fsm.Command, len(entries)), time.Now()
	for i, entry := range entries {
		commands[i] = fsm.Command{Term: t.number, At: now, Mail: entry}
	}
	results, err := t.router.cluster.ApplyBatch(t.ctx, commands)
	outcomes := make([]mailbox.Outcome, len(results))
	for i, result := range results {
		outcomes[i] = result.Mail
	}
	return outcomes, err
}

// committed acts on the outcome of one group of entries. That may follow from the
// end of a session or the removal of an app earlier in the log, so the term must
// first have followed those.
func (m *mailService) committed(outcome mailbox.Outcome, posts []*scheduler.PendingPost) {
	if err := m.term.follower.catchUp(m.term.ctx); err != nil {
		return // the term is over, and the posters will resend to the next leader
	}
	m.answerPosts(outcome.Posts, posts)
	m.deliverer.Committed(outcome)
}

// answerPosts tells each poster that its message is stored, or else why not.
func (m *mailService) answerPosts(statuses []mailbox.PostStatus, posts []*scheduler.PendingPost) {
	b := m.term.newBatch()
	defer b.frames.Flush()
	var full *wire.Error // worded once for a run of posts to one full mailbox
	var fullApp uint16
	var fullEndpoint, fullAddress string
	for i, post := range posts {
		var refusal *wire.Error
		switch app, endpoint := post.Target(); statuses[i] {
		case mailbox.Full:
			if full == nil || app != fullApp || endpoint != fullEndpoint {
				fullApp, fullEndpoint = app, endpoint
				fullAddress, full = m.explainFull(app, endpoint)
			}
			m.term.alerts.NoteRefusal(fullAddress, b.frames.Now())
			refusal = new(*full)
		case mailbox.OverShare:
			refusal = wire.Errorf(wire.CodeMailboxFull,
				"this endpoint has posted its share of the mailbox of %s, which is half full; post again when its messages have been taken, or see `soe mailbox`", m.describe(app, endpoint))
		case mailbox.TooLarge:
			refusal = m.errTooLarge(app, endpoint, post.FromEndpoint())
		case mailbox.NoApp:
			refusal = wire.Errorf(wire.CodeNotFound, "the app was removed")
		case mailbox.NoService:
			refusal = wire.Errorf(wire.CodeNoService, "the app was removed, and another has its id")
		case mailbox.NoSession:
			refusal = wire.Errorf(wire.CodeOutcomeUnknown, "the session ended before the post was committed")
		}
		post.Answer(b, refusal)
	}
}

// errTooLarge names the lowest of the limits.
func (m *mailService) errTooLarge(app uint16, endpoint string, fromEndpoint bool) *wire.Error {
	larger := "the message is larger than"
	if fromEndpoint {
		larger = "an endpoint's message may not be larger than half of"
	}
	own, owner := m.mailboxes.Limits(app).Bytes, m.describe(app, "")
	if part := m.mailboxes.EndpointLimits(app, endpoint).Bytes; endpoint != "" && part < own {
		own, owner = part, m.describe(app, endpoint)
	}
	if _, limit := m.mailboxes.Total(); limit > 0 && limit-mailbox.MessageOverhead < own {
		return wire.Errorf(wire.CodeTooLarge, "%s the limit over all mailboxes, %s; see the nodes' --max-mailbox-bytes", larger, plural.Count(limit, "byte"))
	}
	return wire.Errorf(wire.CodeTooLarge, "%s the whole mailbox of %s, which holds %s; see `soe mailbox set`", larger, owner, plural.Count(own, "byte"))
}

// explainFull returns an error that names the limit that leaves the least room. The address is
// the endpoint's if that limit is its own, and otherwise the app's.
func (m *mailService) explainFull(app uint16, endpoint string) (address string, refusal *wire.Error) {
	box, owner, name := m.mailboxes.Describe(app), m.describe(app, ""), m.appName(app)
	address = name
	appBytes := box.Bytes
	if endpoint != "" {
		part, _ := m.mailboxes.DescribeEndpoint(app, endpoint) // damage stops the node
		if roomIn(part) <= roomIn(box) {
			box, owner, address = part, m.describe(app, endpoint), names.JoinAddress(endpoint, name)
		}
	}
	if total, limit := m.mailboxes.Total(); limit > 0 && limit-total-mailbox.MessageOverhead < roomIn(box) {
		return name, wire.Errorf(wire.CodeMailboxFull,
			"all mailboxes together are full: they have %d of %d bytes, and that of %s has %d; post again when they have drained, or see `soe mailbox list` and the nodes' --max-mailbox-bytes",
			total, limit, m.describe(app, ""), appBytes)
	}
	return address, wire.Errorf(wire.CodeMailboxFull,
		"the mailbox of %s is full: it has %d of %s (%d parked) and %d of %d bytes; post again when it has drained, or see `soe mailbox`",
		owner, box.Messages, plural.Count(box.Limits.Messages, "message"), box.Parked, box.Bytes, box.Limits.Bytes)
}

// roomIn returns the bytes that are free in a mailbox, or less than any other has if it
// has its limit of messages.
func roomIn(box mailbox.Summary) int64 {
	if box.Messages >= box.Limits.Messages {
		return math.MinInt64
	}
	return box.Limits.Bytes - box.Bytes
}

// appName returns "" for an app that has been removed.
func (m *mailService) appName(id uint16) string {
	if app := m.term.state().AppByID(id); app != nil {
		return app.Name
	}
	return ""
}

// describe names an app, or one of its endpoints, in an error.
func (m *mailService) describe(id uint16, endpoint string) string {
	name := m.appName(id)
	if endpoint != "" {
		return fmt.Sprintf("endpoint %q", names.JoinAddress(endpoint, name))
	}
	return fmt.Sprintf("app %q", name)
}

// deliver steps the deliverer whenever it has work, until the term ends.
func (m *mailService) deliver() {
	t := m.term
	var nextTick <-chan time.Time // nil while the deliverer is idle
	for {
		if nextTick == nil && !m.deliverer.Idle() {
			nextTick = time.After(delivery.TickInterval)
		}
		tick := false
		select {
		case <-m.deliverer.Wake():
		case <-nextTick:
			tick, nextTick = true, nil
		case <-t.ctx.Done():
			return
		}
		// The deliverer reads the mailboxes directly, and not through the follower.
		// It must not act on what a successor has written there.
		if t.router.cluster.State().Snapshot().Term() != t.number {
			return
		}
		b := t.newBatch()
		err := m.deliverer.Step(b, b.frames.Now(), tick)
		b.frames.Flush()
		if err != nil {
			t.router.log.Debug("cannot read the mailboxes", "error", err)
			return
		}
	}
}
