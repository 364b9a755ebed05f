package session

// Frames carry ids, and this file gets them from the router with RELOAD requests.
// The goroutine that needs a name resolves it, before its call is queued. That
// keeps each goroutine's calls in order, and a name that does not resolve holds
// up no one else.

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

// A target is the names of an app and of one of its services.
type target struct{ app, service string }

func (t target) String() string { return t.app + "/" + t.service }

// maxName is far above what a router allows, and keeps a RELOAD small.
const maxName = 1024

// check catches the mistakes that need no router to be seen.
func (t target) check() *codedError {
	switch {
	case t.app == "" || t.service == "":
		return errorf(wire.CodeBadRequest, "a call needs the name of an app and of a service")
	case strings.Contains(t.app, "/"):
		return errorf(wire.CodeBadRequest, "the app's name, %s, has a slash; the service is named apart", excerpt.Quote(t.app))
	case len(t.app) > maxName || len(t.service) > maxName:
		return errorf(wire.CodeBadRequest, "the name of the app or of the service has over %d bytes", maxName)
	}
	return nil
}

// A route is the ids of a target.
type route struct {
	app     uint16
	service int16
}

// A lookup is a request that goroutines can share: a RELOAD for a target's ids or for a
// calling app's name, or a WATCH.
type lookup struct {
	target target
	assign bool   // give the service an id if it has none
	caller uint16 // the id of the calling app, or 0
	watch  wire.Watch
}

func (l lookup) isWatch() bool { return l.watch.App != "" }

func (l lookup) request() (op int16, body any) {
	switch {
	case l.isWatch():
		return wire.OpWatch, l.watch
	case l.caller != 0:
		return wire.OpReload, wire.Reload{Callers: []uint16{l.caller}}
	case l.assign:
		return wire.OpReload, wire.Reload{Services: []string{l.target.String()}, ReportsUnsent: true}
	}
	return wire.OpReload, wire.Reload{Apps: []string{l.target.app}, Check: []string{l.target.String()}, ReportsUnsent: true}
}

// retryDelay follows a control request that the router could not serve just then.
const retryDelay = 50 * time.Millisecond

// reload sends a lookup, through any failover, and passes its answer to use.
//
// Goroutines that want the same lookup share one request. A request that was
// sent before this goroutine came may give an answer that is out of date. So it
// counts only if use succeeds with it, and never if needFresh is set.
func (s *Session) reload(ctx context.Context, deadline time.Duration, l lookup, needFresh bool, use func(*wire.Routes) *codedError) *codedError {
	for attempt := 0; ; attempt++ {
		r, sent, err := s.shareLookup(ctx, deadline, l)
		if err != nil {
			return err
		}
		fresh := sent || attempt > 0
		if err := s.await(ctx, deadline, r.done); err != nil {
			return err
		}
		switch {
		case r.session != s.status.Session, r.dropped:
			// There is no answer, or its ids may be another cluster's, so ask again.
		case r.err == nil:
			var routes wire.Routes
			if err := json.Unmarshal(r.answer, &routes); err != nil {
				return errorf(CodeBadAnswer, "decoding the router's routes: %w", err)
			}
			s.tables.Caller.ObserveEpoch(routes.Epoch)
			err := use(&routes)
			if fresh || err == nil && !needFresh {
				return err
			}
		case r.err.isTransient():
			err := s.await(ctx, min(deadline, s.now+retryDelay), nil)
			if s.now >= deadline || ctx.Err() != nil {
				return err
			}
		default:
			return &codedError{Code: r.err.Code, Message: r.err.Message}
		}
	}
}

// shareLookup returns the request that is under way for l. If there is none, it
// sends one as soon as it may, and says so.
func (s *Session) shareLookup(ctx context.Context, deadline time.Duration, l lookup) (r *pendingRequest, sent bool, err *codedError) {
	for {
		if s.tables.Attached() && s.conn.lookups[l] != nil {
			return s.conn.lookups[l], false, nil
		}
		if s.canSendRequest() {
			r = s.sendRequest(l.request())
			r.lookup, s.conn.lookups[l] = l, r
			if l.isWatch() {
				s.conn.watches++
			}
			return r, true, nil
		}
		if err := s.awaitChange(ctx, deadline); err != nil {
			return nil, false, err
		}
	}
}

// resolve returns a target's ids. Only a call that will wait for its service
// sets assign, so that a mistyped name does not use up an id.
func (s *Session) resolve(ctx context.Context, deadline time.Duration, t target, assign bool) (route, *codedError) {
	if r, ok := s.routes[t]; ok {
		return r, nil
	}
	err := s.reload(ctx, deadline, lookup{target: t, assign: assign}, false, func(routes *wire.Routes) *codedError {
		_, err := s.cacheRoute(routes, t)
		return err
	})
	return s.routes[t], err
}

// Instances asks the router for the numbers of an app's instances. It fails if
// there are none, or if the service cannot be called.
func (s *Session) Instances(ctx context.Context, app, service string) ([]int, error) {
	t := target{app, service}
	if err := t.check(); err != nil {
		return nil, s.export(err)
	}
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	var instances []int
	began := s.now
	err := s.reload(ctx, s.now+timeout, lookup{target: t}, true, func(routes *wire.Routes) (err *codedError) {
		instances, err = s.cacheRoute(routes, t)
		if err == nil && len(instances) == 0 {
			return noInstance(app)
		}
		return err
	})
	if err != nil {
		err = s.failUnsent(&pendingCall{to: destination{target: t}, began: began}, err)
	}
	return instances, s.export(err)
}

// cacheRoute keeps t's route from the answer to a RELOAD, and returns the instances of its app.
func (s *Session) cacheRoute(routes *wire.Routes, t target) ([]int, *codedError) {
	if len(routes.Denied) > 0 {
		return nil, errorf(wire.CodeNotAuthorized, "%s may not call %s", s.cfg.App, excerpt.Quote(t.String()))
	}
	i := slices.IndexFunc(routes.Apps, func(app wire.Route) bool { return app.Name == t.app })
	if i < 0 {
		return nil, errorf(wire.CodeNotFound, "there is no app named %s", excerpt.Quote(t.app))
	}
	app := routes.Apps[i]
	for _, service := range app.Services {
		if service.Name == t.service {
			s.routes[t] = route{app.ID, service.ID}
			return app.Instances, nil
		}
	}
	err := errorf(wire.CodeNoService, "no instance of %s provides %s", t.app, excerpt.Quote(t.service))
	if len(app.Instances) == 0 {
		err = noInstance(t.app)
	}
	err.noID = true
	return nil, err
}

func noInstance(app string) *codedError {
	return errorf(wire.CodeNotFound, "no instance of %s is online", app)
}

// A callerName is the cached name behind the id of a calling app.
type callerName struct {
	name      string
	learnedAt time.Duration
}

// maxNameAge is how old a cached name may be for a call that may be a session's
// first. An id can pass to another app, but a session's app cannot change, so
// the name stays good for that session's later calls.
const maxNameAge = time.Second

// resolveCaller returns the name of the app that made a call, as the router has verified it.
func (s *Session) resolveCaller(j *Job) (string, *codedError) {
	id := j.task.Header.FromID
	if known, ok := s.callers[id]; ok && (!j.task.NewSlot || s.now-known.learnedAt < maxNameAge) {
		return known.name, nil
	}
	delete(s.callers, id)
	err := s.reload(j, j.task.Deadline, lookup{caller: id}, false, func(routes *wire.Routes) *codedError {
		for _, caller := range routes.Callers {
			if caller.ID == id {
				s.callers[id] = callerName{caller.Name, s.now}
				return nil
			}
		}
		return errorf(wire.CodeNotAuthorized, "the calling app was removed, or may no longer call %s", s.cfg.App)
	})
	return s.callers[id].name, err
}
