package scheduler

import (
	"slices"
	"strings"
)

// A Policy is an app's may_call list, arranged for a look-up on every call.
type Policy struct {
	entries    []string            // the list as it was given
	everything bool                // whether it has the entry "*"
	patterns   map[string][]string // of services, by app
	wildcards  []permission        // the entries that have a pattern for apps
	scope      *Scope              // narrows it in the copy for one session
}

// A permission is an entry of a may_call list, as patterns for an app and its service.
type permission struct{ app, service string }

func parsePermission(entry string) permission {
	app, service, hasService := strings.Cut(entry, "/")
	if !hasService {
		service = "*"
	}
	return permission{app, service}
}

func (p permission) covers(app string) bool { return match(p.app, app) }

func (p permission) allows(app, service string) bool {
	return p.covers(app) && match(p.service, service)
}

func newPolicy(mayCall []string) *Policy {
	p := &Policy{entries: mayCall, patterns: make(map[string][]string)}
	for _, entry := range mayCall {
		switch e := parsePermission(entry); {
		case entry == "*":
			p.everything = true
		case strings.Contains(e.app, "*"):
			p.wildcards = append(p.wildcards, e)
		default:
			p.patterns[e.app] = append(p.patterns[e.app], e.service)
		}
	}
	return p
}

// Policy returns the current may_call list of the app with the id, which
// allows nothing if there is no such app.
func (s *Scheduler) Policy(id uint16) *Policy {
	if a := s.app(id); a != nil {
		return a.policy.Load()
	}
	return new(Policy)
}

// Covers reports whether the list allows any service of the app.
func (p *Policy) Covers(app string) bool {
	listed := p.everything || len(p.patterns[app]) > 0 || slices.ContainsFunc(p.wildcards, func(e permission) bool { return e.covers(app) })
	return listed && p.scope.covers(app)
}

// Allows reports whether the list allows that service of the app.
func (p *Policy) Allows(app, service string) bool {
	if p.scope != nil && !p.scope.allows(app, service) {
		return false
	}
	if p.everything {
		return true
	}
	for _, pattern := range p.patterns[app] {
		if match(pattern, service) {
			return true
		}
	}
	return slices.ContainsFunc(p.wildcards, func(e permission) bool { return e.allows(app, service) })
}

// match reports whether name fits pattern, in which * stands for any text.
func match(pattern, name string) bool {
	part, pattern, wild := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, part)
	if !ok || !wild {
		return ok && name == ""
	}
	// Taking the first occurrence of each middle part leaves the most for the rest.
	for {
		part, pattern, wild = strings.Cut(pattern, "*")
		if !wild {
			return strings.HasSuffix(name, part)
		}
		_, name, ok = strings.Cut(name, part)
		if !ok {
			return false
		}
	}
}
