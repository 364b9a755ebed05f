package session

import (
	"context"
	"encoding/json"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// watchWait is how long a router holds a WATCH for which it has no change.
	watchWait = 25 * time.Second
	// watchRetryDelay follows a WATCH that the router could not serve just then.
	watchRetryDelay = 250 * time.Millisecond
)

// Presence asks for a page of an app's endpoints, or for some by name, through any failover.
func (s *Session) Presence(ctx context.Context, q wire.PresenceQuery) (wire.PresencePage, error) {
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	page, err := s.presence(ctx, s.now+timeout, q)
	return page, s.export(err)
}

func (s *Session) presence(ctx context.Context, deadline time.Duration, q wire.PresenceQuery) (page wire.PresencePage, err *codedError) {
	if err := checkAppOfEndpoints(q.App); err != nil {
		return page, err
	}
	if len(q.After) > names.MaxEndpoint || len(q.Prefix) > names.MaxEndpoint {
		return page, errorf(wire.CodeBadRequest, "After or Prefix is longer than a name, which has at most %d bytes", names.MaxEndpoint)
	}
	err = s.query(ctx, deadline, wire.OpPresence, q, &page)
	if err == nil && len(page.Endpoints) < len(q.Names) {
		err = errorf(CodeBadAnswer, "the cluster's answer leaves out an endpoint that was asked for")
	}
	return page, err
}

func checkAppOfEndpoints(app string) *codedError {
	if err := names.CheckApp(app); err != nil {
		return errorf(wire.CodeBadRequest, "%w", err)
	}
	return nil
}

// A Watch is a place in the changes of one app's endpoints.
type Watch struct {
	App   string
	After uint64 // the revision of the last change that was returned

	cluster string // whose revision that is; empty until a WATCH has been sent
}

// NextChanges waits for the changes that follow w, through any failover, and moves w past them.
func (s *Session) NextChanges(ctx context.Context, w *Watch) ([]wire.Presence, error) {
	if err := checkAppOfEndpoints(w.App); err != nil {
		return nil, s.export(err)
	}
	s.lock()
	defer s.unlock()
	for {
		changes, err := s.poll(ctx, w)
		if err != nil {
			return nil, s.export(err)
		}
		if len(changes) > 0 {
			w.After = changes[len(changes)-1].Revision
			return changes, nil
		}
	}
}

// poll sends one WATCH. It returns neither changes nor an error if that should be repeated.
//
// A request cannot be withdrawn, so equal ones are shared. A watch that is started again
// and again then takes no more room at the router than one.
func (s *Session) poll(ctx context.Context, w *Watch) ([]wire.Presence, *codedError) {
	l := lookup{watch: wire.Watch{App: w.App, After: w.After, WaitMS: int(watchWait.Milliseconds())}}
	r, _, err := s.shareLookup(ctx, calls.Never, l)
	if err != nil {
		return nil, err
	}
	if w.cluster != "" && w.cluster != s.conn.Hello.Cluster {
		return nil, errorf(wire.CodeRevisionGone, "the cluster was replaced; list the endpoints again")
	}
	w.cluster = s.conn.Hello.Cluster
	if err := s.await(ctx, calls.Never, r.done); err != nil {
		return nil, err
	}
	switch {
	case r.dropped:
		return nil, nil
	case r.err != nil && r.err.isTransient():
		if ended := s.await(ctx, s.now+watchRetryDelay, nil); ctx.Err() != nil {
			return nil, ended
		}
		return nil, nil
	case r.err != nil:
		return nil, &codedError{Code: r.err.Code, Message: r.err.Message}
	}
	var answer wire.PresenceChanges
	if err := json.Unmarshal(r.answer, &answer); err != nil {
		return nil, errorf(CodeBadAnswer, "decoding the cluster's answer: %w", err)
	}
	return answer.Changes, nil
}
