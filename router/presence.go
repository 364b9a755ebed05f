package router

import (
	"cmp"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/presence"
	"github.com/soe-router/soe/socket"
)

const (
	// maxWatches bounds a connection's unanswered WATCH requests, which do not count among
	// its other control requests. maxEndpointWatches is the bound for an endpoint's key.
	maxWatches, maxEndpointWatches = 256, 16
	maxWatchWaitMS                 = 60_000
	// maxPresenceBody is twice the size of the most names that a look-up may have.
	maxPresenceBody = 512 << 10
)

// checkMayList refuses a session that may not see the presence of the app's endpoints. It
// may see those of its own app and of the apps that it may call, unless its key says no.
func (s *session) checkMayList(app string) error {
	switch {
	case !s.route.MayList():
		return wire.Errorf(wire.CodeNotAuthorized, "the key of %s does not allow it to list endpoints", s.client())
	case app != s.app && !s.route.Policy().Covers(app):
		return wire.Errorf(wire.CodeNotAuthorized, "the may_call list of %s does not cover %s", s.client(), excerpt.Quote(app))
	}
	return nil
}

// appToList returns the app whose endpoints a session asks about, if it may.
func (t *term) appToList(s *session, name string) (*fsm.App, error) {
	if err := s.checkMayList(name); err != nil {
		return nil, err
	}
	if app := t.state().App(name); app != nil {
		return app, nil
	}
	return nil, wire.Errorf(wire.CodeNotFound, "there is no app %s", excerpt.Quote(name))
}

// queryPresence answers a PRESENCE. Like a call, it needs no quorum.
func (c *conn) queryPresence(s *session, f wire.Frame) (page *wire.PresencePage, err error) {
	var q wire.PresenceQuery
	if err := body.DecodeUpTo(maxPresenceBody, f, &q); err != nil {
		return nil, err
	}
	app, err := c.term.appToList(s, q.App)
	if err != nil {
		return nil, err
	}
	query := func() { page, err = presence.Query(c.term.state().Snapshot, app.ID, q, c.room.Page) }
	if len(q.Names) > 0 {
		query() // a look-up does not wait behind listings
	} else {
		c.term.router.presenceWorkers.run(query)
	}
	return page, err
}

// watchPresence hands a WATCH to the term's hub, which will call AnswerWatch.
func (c *conn) watchPresence(s *session, f wire.Frame) error {
	var q wire.Watch
	if err := body.DecodeUpTo(maxInlineBody, f, &q); err != nil {
		return err
	}
	t := c.term
	app, err := t.appToList(s, q.App)
	if err := cmp.Or(err, body.CheckRange("wait_ms", q.WaitMS, 0, maxWatchWaitMS)); err != nil {
		return err
	}
	limit := maxWatches
	if s.attachment.Load().key.isEndpointKey() {
		limit = maxEndpointWatches
	}
	w := &presence.Watch{Watcher: c, MessageID: f.Header().MessageID, App: app, After: q.After}
	return t.sessions.watches.Add(w, c.batch.Now()+time.Duration(q.WaitMS)*time.Millisecond, limit)
}

// AnswerWatch implements presence.Watcher. The session may have lost its permission meanwhile.
func (c *conn) AnswerWatch(b *socket.Batch, w *presence.Watch, answer []byte, err error) {
	request := wire.Header{Service: wire.OpWatch, MessageID: w.MessageID}
	c.reply(b, request, answer, cmp.Or(c.session.Load().checkMayList(w.App.Name), err))
}

// answerWatches steps the hub whenever it has work, until the term ends.
func (t *term) answerWatches() {
	hub, timer := t.sessions.watches, time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-hub.Wake():
		case <-timer.C:
		case <-t.ctx.Done():
			return
		}
		b := t.newBatch()
		next := hub.Step(b.frames, func() *fsm.Snapshot { return t.state().Snapshot }, b.Now())
		b.frames.Flush()
		timer.Reset(next - time.Since(t.router.started))
	}
}
