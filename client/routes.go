package client

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// Names are resolved by the goroutine that needs them, before its call is
// queued. That keeps each goroutine's calls in order, and a name that does not
// resolve holds up no one else. All of this file is called under the lock.

type target struct{ app, service string }

func (t target) String() string { return t.app + "/" + t.service }

// maxName is far above what a router allows, and keeps a RELOAD small.
const maxName = 1024

func (t target) check() *Error {
	switch {
	case t.app == "" || t.service == "":
		return Errorf(ErrBadRequest, "a call needs the name of an app and of a service")
	case strings.Contains(t.app, "/"):
		return Errorf(ErrBadRequest, "the app's name, %.100q, has a slash; the service is named apart", t.app)
	case len(t.app) > maxName || len(t.service) > maxName:
		return Errorf(ErrBadRequest, "the name of the app or of the service has over %d bytes", maxName)
	}
	return nil
}

type route struct {
	app     uint16
	service int16
}

// A lookup is one RELOAD: of a target, or of the name of a calling app.
type lookup struct {
	target target
	assign bool // give the service an id if it has none
	caller uint16
}

func (l lookup) body() wire.Reload {
	switch {
	case l.caller != 0:
		return wire.Reload{Callers: []uint16{l.caller}}
	case l.assign:
		return wire.Reload{Services: []string{l.target.String()}}
	}
	return wire.Reload{Apps: []string{l.target.app}, Check: []string{l.target.String()}}
}

// reloadPause follows a RELOAD that the router could not serve just then.
const reloadPause = 50 * time.Millisecond

// reload sends a lookup, through any failover, and gives its answer to use.
// Goroutines that want the same one share it. An answer that was asked for
// before this goroutine came may be out of date, so it counts only if use finds
// what it wants there, and never if latest is set.
func (c *Client) reload(ctx context.Context, deadline time.Duration, l lookup, latest bool, use func(*wire.Routes) *Error) *Error {
	for fresh := false; ; fresh = true {
		var q *question
		for q == nil {
			if c.session.Attached() && c.conn.lookups[l] != nil {
				q = c.conn.lookups[l]
			} else if c.mayAsk() {
				q, fresh = c.ask(wire.OpReload, l.body()), true
				q.lookup, c.conn.lookups[l] = l, q
			} else if err := c.awaitChange(ctx, deadline); err != nil {
				return err
			}
		}
		if err := c.await(ctx, deadline, q.done); err != nil {
			return err
		}
		switch {
		case q.session != c.status.Session, q.dropped:
		case q.err == nil:
			var routes wire.Routes
			if err := json.Unmarshal(q.answer, &routes); err != nil {
				return Errorf(ErrBadAnswer, "decoding the router's routes: %w", err)
			}
			if err := use(&routes); fresh || err == nil && !latest {
				return err
			}
		case q.err.Code == ErrUnavailable, q.err.Code == ErrOverloaded, q.err.Code == ErrOutcomeUnknown:
			err := c.await(ctx, min(deadline, c.now+reloadPause), nil)
			if c.now >= deadline || ctx.Err() != nil {
				return err
			}
		default:
			return &Error{Code: q.err.Code, Message: q.err.Message}
		}
	}
}

// resolve returns a target's ids. Only a call that will wait for its service
// has an id made for it, so that a mistyped name uses none up.
func (c *Client) resolve(ctx context.Context, deadline time.Duration, t target, wait bool) (route, *Error) {
	if r, ok := c.routes[t]; ok {
		return r, nil
	}
	err := c.reload(ctx, deadline, lookup{target: t, assign: wait}, false, func(routes *wire.Routes) *Error {
		_, err := c.learn(routes, t)
		return err
	})
	return c.routes[t], err
}

// learn keeps t's route, and returns its app's instances.
func (c *Client) learn(routes *wire.Routes, t target) ([]int, *Error) {
	if len(routes.Denied) > 0 {
		return nil, Errorf(ErrNotAuthorized, "%s may not call %s", c.cfg.App, t)
	}
	i := slices.IndexFunc(routes.Apps, func(app wire.Route) bool { return app.Name == t.app })
	if i < 0 {
		return nil, Errorf(ErrNotFound, "there is no app named %q", t.app)
	}
	app := routes.Apps[i]
	for _, s := range app.Services {
		if s.Name == t.service {
			c.routes[t] = route{app.ID, s.ID}
			return app.Instances, nil
		}
	}
	if len(app.Instances) == 0 {
		return nil, noInstance(t.app)
	}
	return nil, Errorf(ErrNoService, "no instance of %s provides %q", t.app, t.service)
}

func noInstance(app string) *Error { return Errorf(ErrNotFound, "no instance of %s is online", app) }

type callerName struct {
	name    string
	learned time.Duration
}

// nameFresh is how old a name may be when a caller is first seen. An app's id
// can pass to another app, but a session's app cannot change.
const nameFresh = time.Second

// callerName returns the verified name of the app that made a call.
func (c *Client) callerName(j *job) (string, *Error) {
	id := j.task.Header.FromID
	if known, ok := c.callers[id]; ok && (!j.task.NewSlot || c.now-known.learned < nameFresh) {
		return known.name, nil
	}
	delete(c.callers, id)
	err := c.reload(j, j.task.Deadline, lookup{caller: id}, false, func(routes *wire.Routes) *Error {
		for _, caller := range routes.Callers {
			if caller.ID == id {
				c.callers[id] = callerName{caller.Name, c.now}
				return nil
			}
		}
		return Errorf(ErrNotAuthorized, "the calling app was removed, or may no longer call %s", c.cfg.App)
	})
	return c.callers[id].name, err
}
