package scheduler

import (
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// A Scope is what an endpoint's key allows. A session that has logged in with its app's
// own key has none, so the methods of Scope take nil for that. A Scope never changes.
type Scope struct {
	// MayCall, unless it is nil, narrows the app's list: a call must fit both.
	MayCall []string
	// List allows it to list an app's endpoints, and to broadcast to all of them.
	List bool
}

// SetScope gives the session the scope of its key. It is called before Attach, and
// when the key is renewed. It resets the streams that the scope forbids (stream rule 8).
func (s *Session) SetScope(b Batch, scope *Scope) {
	s.scope.Store(scope)
	if scope.narrows() {
		s.resetForbidden(b)
	}
}

// Policy returns what the session may call now: its app's list, narrowed by its scope.
func (s *Session) Policy() *Policy {
	p := *s.app.policy.Load()
	p.scope = s.scope.Load()
	return &p
}

// MayList reports whether the session may list the endpoints of the apps that it may call.
func (s *Session) MayList() bool {
	scope := s.scope.Load()
	return scope == nil || scope.List
}

// mayCall is Policy().Allows, without the copy.
func (s *Session) mayCall(app, service string) bool {
	return s.app.policy.Load().Allows(app, service) && s.scope.Load().allows(app, service)
}

func (s *Scope) narrows() bool { return s != nil && s.MayCall != nil }

// covers and allows read the list as it is, since an index would take more memory than
// all else of an idle endpoint. A key has room for only a short list.
func (s *Scope) covers(app string) bool {
	return !s.narrows() || slices.ContainsFunc(s.MayCall, func(entry string) bool { return parsePermission(entry).covers(app) })
}

func (s *Scope) allows(app, service string) bool {
	return !s.narrows() || slices.ContainsFunc(s.MayCall, func(entry string) bool { return parsePermission(entry).allows(app, service) })
}

// Whoever holds an endpoint's key is trusted less than its app, and must not use up the
// limits that all endpoints of the app share. So once half of such a limit is in use, a
// session with a scope gets only this much of it.
const (
	shareOfBytes       = 64 << 10
	shareOfStreams     = 16
	shareOfRateDivisor = 256 // of the app's rate
)

// hold changes by n the memory that counts against the session's app.
func (s *Session) hold(n int64) {
	s.app.heldBytes.Add(n)
	if s.endpoint != "" {
		s.heldBytes.Add(n)
	}
}

// overShareOfBytes reports whether n more bytes would take the session past its share.
func (s *Session) overShareOfBytes(n int) bool {
	halfUsed := s.app.heldBytes.Load() > int64(s.app.scheduler.limits.AppBytes/2)
	return halfUsed && s.scope.Load() != nil && s.heldBytes.Load()+int64(n) > shareOfBytes
}

// reserve is app.reserve, within the session's share. s.mu must be held.
func (s *Session) reserve(b Batch, size int) *wire.Error {
	if s.scope.Load() == nil {
		return s.app.reserve(b, size)
	}
	a, limits, now := s.app, &s.app.scheduler.limits, b.Now()
	if s.overShareOfBytes(size + callOverhead) {
		return wire.Errorf(wire.CodeOverloaded,
			"the unanswered calls of app %q hold half its limit of %d bytes, so one endpoint's may hold only %d", a.name, limits.AppBytes, shareOfBytes)
	}
	if time.Duration(a.rateUsed.Load())-now > time.Second/2 {
		rate := max(limits.AppRate/shareOfRateDivisor, 1)
		next := max(s.rateUsed, now) + time.Second/time.Duration(rate)
		if next-now > time.Second {
			return wire.Errorf(wire.CodeOverloaded, "app %q is near its limit of calls per second, so one endpoint may make only %d", a.name, rate)
		}
		s.rateUsed = next
	}
	return a.reserve(b, size)
}

// hasShareOfStreams reports whether the session has all the streams that its share allows.
func (s *Session) hasShareOfStreams() bool {
	return s.scope.Load() != nil && s.openStreams.Load() >= shareOfStreams
}

func overShareOfStreams(a *app) *wire.Error {
	return wire.Errorf(wire.CodeOverloaded, "app %q is near its limit of open streams, so one endpoint may have only %d", a.name, shareOfStreams)
}
