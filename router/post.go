package router

import (
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/delivery"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// mail is a term's work for the mailboxes.
type mail struct {
	state  *mailbox.State
	writer *delivery.Writer
	alerts alerts
}

// startMail is called before the term takes connections.
func (t *term) startMail() {
	r := t.router
	t.mail.state, t.mail.writer = r.cluster.State().Mail(), delivery.NewWriter()
	t.core.SetCommitter(t.mail.writer)
	d := delivery.New(t.mail.state, t.core, t.mail.writer, r.cfg.Limits.MaxPayload)
	r.spawn(func() {
		t.mail.writer.Run(t.ctx, t.commitMail, func(out mailbox.Outcome, tickets []*scheduler.PendingPost) {
			if t.follower.catchUp(t.ctx) != nil {
				return
			}
			t.answerPosts(out.Posts, tickets)
			d.Committed(out)
		})
	})
	r.spawn(func() { t.deliver(d) })
	t.every(eventInterval, t.reviewAlerts)
}

// commitMail has no timeout: the posts wait as long as their callers do.
func (t *term) commitMail(entries [][]byte) ([]mailbox.Outcome, error) {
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

func (t *term) answerPosts(verdicts []mailbox.PostStatus, tickets []*scheduler.PendingPost) {
	turn := t.newTurn()
	defer turn.batch.Flush()
	var full *wire.Error
	for i, ticket := range tickets {
		var refusal *wire.Error
		switch verdicts[i] {
		case mailbox.Full:
			if full == nil || verdicts[i-1] != mailbox.Full || tickets[i-1].App() != ticket.App() {
				full = t.errFull(ticket.App())
			}
			refusal = new(*full)
		case mailbox.TooLarge:
			refusal = wire.Errorf(wire.CodeTooLarge, "the message is larger than the whole mailbox of app %q, which holds %d bytes; see `soe mailbox set`",
				t.appName(ticket.App()), t.mail.state.Limits(ticket.App()).Bytes)
		case mailbox.NoApp:
			refusal = wire.Errorf(wire.CodeNotFound, "the app was removed")
		case mailbox.NoSession:
			refusal = wire.Errorf(wire.CodeOutcomeUnknown, "the session ended before the post was committed")
		}
		ticket.Answer(turn, refusal)
	}
}

func (t *term) errFull(app uint16) *wire.Error {
	m := t.mail.state.Describe(app)
	return wire.Errorf(wire.CodeMailboxFull,
		"the mailbox of app %q is full: it has %d of %d messages (%d parked) and %d of %d bytes; post again when it has drained, or see `soe mailbox`",
		t.appName(app), m.Messages, m.Limits.Messages, m.Parked, m.Bytes, m.Limits.Bytes)
}

func (t *term) appName(id uint16) string {
	if a := t.recordByID(id); a != nil {
		return a.Name
	}
	return ""
}

func (t *term) recordByID(id uint16) *fsm.App {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.appsByID[id]; a != nil {
		return a.App
	}
	return nil
}

func (t *term) deliver(d *delivery.Deliverer) {
	ticker := time.NewTicker(delivery.TickInterval)
	defer ticker.Stop()
	for {
		tick := false
		select {
		case <-d.Wake():
		case <-ticker.C:
			tick = true
		case <-t.ctx.Done():
			return
		}
		turn := t.newTurn()
		err := d.Step(turn, turn.batch.Now(), tick)
		if turn.batch.Flush(); err != nil {
			t.router.log.Debug("cannot read the mailboxes", "error", err)
			return
		}
	}
}
