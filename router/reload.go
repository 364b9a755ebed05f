package router

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

// maxReloadNames bounds each list of a RELOAD.
const maxReloadNames = 32768

// A reloadBody is counted before it is decoded, since a long list of empty names
// would then take many times the frame's size.
type reloadBody wire.Reload

func (q *reloadBody) UnmarshalJSON(body []byte) error {
	if bytes.Count(body, []byte(",")) > 5*maxReloadNames {
		return fmt.Errorf("a list has more than %d entries", maxReloadNames)
	}
	return json.Unmarshal(body, (*wire.Reload)(q))
}

func (r *request) reload(q reloadBody) (any, error) {
	if err := inRange("the length of a list", max(len(q.Apps), len(q.Services), len(q.Check), len(q.Callers)), 0, maxReloadNames); err != nil {
		return nil, err
	}
	policy := r.core.Policy(r.session.AppID)
	routes := wire.Routes{Apps: []wire.Route{}, Denied: []string{}}
	wanted := make(map[string][]string) // the services to name, by app
	for _, name := range q.Apps {
		if policy.Covers(name) {
			wanted[name] = nil
		} else {
			routes.Denied = append(routes.Denied, name)
		}
	}
	for i, full := range slices.Concat(q.Services, q.Check) {
		name, service, ok := strings.Cut(full, "/")
		switch {
		case !ok:
			return nil, wire.Errorf(wire.CodeBadRequest, "%.200q is not of the form app/service", full)
		case !policy.Allows(name, service):
			routes.Denied = append(routes.Denied, full)
		case i < len(q.Services):
			wanted[name] = append(wanted[name], service)
		}
	}
	for name, services := range wanted {
		if err := r.nameServices(name, services); err != nil {
			return nil, err
		}
	}

	var b socket.Batch
	defer b.Flush()
	var apps []*fsm.App
	r.mu.Lock()
	names := maps.Keys(wanted)
	if q.Apps == nil && q.Services == nil && q.Check == nil && q.Callers == nil {
		names = maps.Keys(r.apps)
	}
	for name := range names {
		if a := r.apps[name]; a != nil && policy.Covers(name) {
			apps = append(apps, a.App)
		}
	}
	for _, id := range q.Callers {
		if a := r.appsByID[id]; a != nil && r.core.Policy(id).Covers(r.session.app) {
			routes.Callers = append(routes.Callers, wire.Caller{Name: a.Name, ID: id})
		}
	}
	r.publishRegister(&b, r.session, "reload", "")
	r.mu.Unlock()

	slices.SortFunc(apps, byName)
	for _, a := range apps {
		routes.Apps = append(routes.Apps, r.routeTo(a))
	}
	return routes, nil
}

func byName(a, b *fsm.App) int { return strings.Compare(a.Name, b.Name) }

// nameServices commits only if the app exists and one of the names is new. It
// refuses what the state would, since a refused command fills the log too.
func (t *term) nameServices(name string, services []string) error {
	a := t.record(name)
	if a == nil {
		return nil
	}
	slices.Sort(services)
	services = slices.DeleteFunc(slices.Compact(services), func(service string) bool {
		return slices.ContainsFunc(a.Services, func(s fsm.Service) bool { return s.Name == service })
	})
	if len(services) == 0 {
		return nil
	}
	if err := checkServices(name, len(a.Services), services); err != nil {
		return err
	}
	_, err := t.commit(fsm.Command{NameServices: &fsm.NameServices{App: name, Names: services}})
	return err
}

// checkServices holds names against the state's limits, for an app that has
// some others.
func checkServices(app string, others int, services []string) error {
	for i, name := range services {
		if err := names.CheckService(name); err != nil {
			return wire.Errorf(wire.CodeBadRequest, "%v", err)
		}
		if others+i >= fsm.MaxServices {
			return wire.Errorf(wire.CodeLimit, "app %.64q cannot have the service %q: the limit is %d service names", app, name, fsm.MaxServices)
		}
	}
	return nil
}

// record returns the registry's entry for the name, or nil.
func (t *term) record(name string) *fsm.App {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := t.apps[name]; a != nil {
		return a.App
	}
	return nil
}

// routeTo lists every service, so that a call to one that the policy leaves out
// reaches the router and is refused as not_authorized.
func (t *term) routeTo(a *fsm.App) wire.Route {
	route := wire.Route{Name: a.Name, ID: a.ID, Instances: t.core.Instances(a.ID), Services: make([]wire.Service, 0, len(a.Services))}
	for _, s := range a.Services {
		route.Services = append(route.Services, wire.Service(s))
	}
	return route
}
