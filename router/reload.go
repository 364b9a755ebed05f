package router

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/socket"
)

// maxReloadNames bounds each list of a RELOAD.
const maxReloadNames = 32768

// A reloadBody is a wire.Reload that is counted before it is decoded, since a long
// list of empty names would then take many times the frame's size.
type reloadBody wire.Reload

// UnmarshalJSON implements json.Unmarshaler.
func (q *reloadBody) UnmarshalJSON(data []byte) error {
	if bytes.Count(data, []byte(",")) > 5*maxReloadNames {
		return fmt.Errorf("a list has more than %d entries", maxReloadNames)
	}
	return json.Unmarshal(data, (*wire.Reload)(q))
}

// reload answers a RELOAD, with which a client finds the ids behind names. It
// learns only of the apps that it may call, and of those that may call it.
func (t *term) reload(s *session, f wire.Frame, room body.Room) (*wire.Routes, error) {
	var q reloadBody
	if err := body.Decode(f, &q); err != nil {
		return nil, err
	}
	if err := body.CheckRange("the length of a list", max(len(q.Apps), len(q.Services), len(q.Check), len(q.Callers)), 0, maxReloadNames); err != nil {
		return nil, err
	}
	if err := body.CheckRange("limit", q.Limit, 0, maxReloadNames); err != nil {
		return nil, err
	}
	policy := s.route.Policy()
	allowed, denied, err := q.checkPolicy(policy)
	if err != nil {
		return nil, err
	}
	for app, services := range allowed {
		if err := t.nameServices(s, app, services); err != nil {
			return nil, err
		}
	}

	state := t.state() // only now, so that it has the new names
	routes := &wire.Routes{Apps: []wire.Route{}, Denied: denied, Epoch: t.scheduler.Epoch()}
	if q.Apps == nil && q.Services == nil && q.Check == nil && q.Callers == nil {
		routes.Apps, routes.More = t.allRoutes(state.Snapshot, policy, &q, room)
	}
	for _, name := range slices.Sorted(maps.Keys(allowed)) {
		if app := state.App(name); app != nil {
			routes.Apps = append(routes.Apps, t.routeTo(app))
		}
	}
	for _, id := range q.Callers {
		if app := state.AppByID(id); app != nil && t.scheduler.Policy(id).Covers(s.app) {
			routes.Callers = append(routes.Callers, wire.Caller{Name: app.Name, ID: id})
		}
	}
	if named := slices.Concat(q.Services, q.Check); len(named) > 0 && !room.Holds(routes) {
		slices.Sort(named)
		for i := range routes.Apps {
			fitRoute(&routes.Apps[i], named, room.Record()/len(routes.Apps))
		}
	}
	countFailedLookup(s, &q, routes)
	var b socket.Batch
	t.events.PublishSession(&b, s.event("reload", ""))
	b.Flush()
	return routes, nil
}

// checkPolicy sorts the requested names by whether the client may call them.
// allowed has the apps to describe, each with the services that need an id.
func (q *reloadBody) checkPolicy(policy *scheduler.Policy) (allowed map[string][]string, denied []string, err error) {
	allowed, denied = make(map[string][]string), []string{}
	for _, app := range q.Apps {
		if policy.Covers(app) {
			allowed[app] = nil
		} else {
			denied = append(denied, app)
		}
	}
	for i, name := range slices.Concat(q.Services, q.Check) {
		app, service, ok := strings.Cut(name, "/")
		switch {
		case !ok:
			return nil, nil, wire.Errorf(wire.CodeBadRequest, "%s is not of the form app/service", excerpt.Quote(name))
		case !policy.Allows(app, service):
			denied = append(denied, name)
		case i < len(q.Services):
			allowed[app] = append(allowed[app], service)
		}
	}
	return allowed, denied, nil
}

// routeTo lists every service, so that a call to one that the policy leaves out
// reaches the router and is refused as not_authorized.
func (t *term) routeTo(app *fsm.App) wire.Route {
	route := wire.Route{
		Name: app.Name, ID: app.ID, Instances: t.scheduler.Instances(app.ID), Services: make([]wire.Service, 0, len(app.Services)),
	}
	for _, s := range app.Services {
		route.Services = append(route.Services, wire.Service(s))
	}
	return route
}

// allRoutes describes the apps that the policy covers: a page of them if q has a
// limit, and otherwise all.
func (t *term) allRoutes(state *fsm.Snapshot, policy *scheduler.Policy, q *reloadBody, room body.Room) (routes []wire.Route, more bool) {
	routes, left := []wire.Route{}, room.Page
	for app := range state.Apps() {
		if app.Name <= q.After || !policy.Covers(app.Name) {
			continue
		}
		route := t.routeTo(app)
		if q.Limit > 0 {
			fitRoute(&route, nil, room.Record())
			left -= body.Size(route) + 1
			if len(routes) == q.Limit || left < 0 && len(routes) > 0 {
				return routes, true
			}
		}
		routes = append(routes, route)
	}
	return routes, false
}

// fitRoute leaves out the services that do not fit in room bytes. It keeps those in
// named, which is a sorted list of "app/service".
func fitRoute(route *wire.Route, named []string, room int) {
	var wanted, others []wire.Service
	for _, s := range route.Services {
		if _, found := slices.BinarySearch(named, route.Name+"/"+s.Name); found {
			wanted = append(wanted, s)
		} else {
			others = append(others, s)
		}
	}
	if kept := body.Fit(others, room-body.Size(wanted)); len(kept) < len(others) {
		route.Services, route.Partial = slices.Concat(wanted, kept), true
	}
}
