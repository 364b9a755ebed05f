package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/calllog"
)

// This file counts and logs the calls that are never admitted: those that the router
// refuses, and those that fail in their clients.

// countRefusal counts and logs a request that the router refuses. target is nil if there is
// no such app, and otherwise its lock must be held.
func (s *Session) countRefusal(target *app, h wire.Header, e *wire.Envelope, err *wire.Error) {
	var svc *service
	if target != nil {
		svc = target.services[h.Service]
	}
	r := adminapi.CallRecord{
		Endpoint: string(e.Endpoint), Outcome: err.Code, FailedBy: calllog.ByRouter, Reason: err.Message, RequestBytes: len(e.Payload),
	}
	s.describeRequest(&r, h, wire.CallID{Caller: s.id, MessageID: h.MessageID}, e.Headers)
	target.describeTargetOf(&r, h, svc)
	s.countFailure(target, svc, &r)
}

// countRefusedPost is countRefusal for a caller that holds no app's lock.
func (s *Session) countRefusedPost(h wire.Header, e *wire.Envelope, err *wire.Error) {
	target := s.app.scheduler.app(h.ToID)
	if target != nil {
		target.mu.Lock()
		defer target.mu.Unlock()
	}
	s.countRefusal(target, h, e, err)
}

// countFailure counts and logs a failure of the session's that is no admitted call. target
// is as for countRefusal, and svc may be nil.
func (s *Session) countFailure(target *app, svc *service, r *adminapi.CallRecord) {
	sched, route := s.app.scheduler, calllog.Route{From: s.app.id}
	count := func(o *adminapi.Outcomes) {
		o.Calls++
		o.AddErrors(r.Outcome, 1)
		if r.Outcome == wire.CodeDeadline && r.QueueMicros > 0 {
			o.Observe(time.Duration(r.QueueMicros) * time.Microsecond)
		}
	}
	if target == nil {
		sched.leafMu.Lock()
		count(&sched.retired.Outcomes)
		sched.leafMu.Unlock()
	} else {
		route.To = target.id
		count(target.outcomes(svc))
		stats := target.statsOf(s.app)
		stats.calls++
		stats.errors++
	}
	sched.log.Add(r, route, false)
}

// unsentCodes are the codes with which a call can fail in its client. Each is a label of
// a metric, so a client cannot bring its own.
var unsentCodes = []string{
	wire.CodeNotAuthorized, wire.CodeNotFound, wire.CodeNoService, wire.CodeOffline, wire.CodeDeadline, wire.CodeCanceled,
	wire.CodeTooLarge, wire.CodeOverloaded, wire.CodeLimit, wire.CodeUnsupported, wire.CodeBadRequest,
}

// CountUnsent counts and logs a call that has failed in the session's client. It ignores
// one whose code is not among those that such a call can have. A MessageID of 0 means no id.
func (s *Session) CountUnsent(u wire.UnsentCall) {
	if !slices.Contains(unsentCodes, u.Code) {
		return
	}
	u.Clip()
	r := adminapi.CallRecord{
		Kind: wire.CallPlain, Caller: names.JoinAddress(s.endpoint, s.app.name), CallerInstance: s.sn,
		App: u.App, Endpoint: u.Endpoint, Service: u.Service, TraceID: wire.TraceID(u.Traceparent),
		Outcome: u.Code, FailedBy: calllog.ByCaller, Reason: cmp.Or(u.Message, "it failed before it was sent"),
		RequestBytes: max(u.Bytes, 0), QueueMicros: min(1000*int64(u.WaitedMS), wire.MaxTimeout.Microseconds()),
	}
	if u.MessageID != 0 {
		r.ID = wire.CallID{Caller: s.id, MessageID: u.MessageID}.String()
	}
	if slices.Contains([]string{wire.CallStream, wire.CallBroadcast, wire.CallPost}, u.Kind) {
		r.Kind = u.Kind
	}
	sched := s.app.scheduler
	sched.mu.RLock()
	target := sched.byName[u.App]
	sched.mu.RUnlock()
	if target == nil {
		s.countFailure(nil, nil, &r)
		return
	}
	if !s.Policy().Allows(u.App, u.Service) {
		// Only a client that may call a service has a say in its timeouts and latency.
		r.Outcome, r.QueueMicros = wire.CodeNotAuthorized, 0
	}
	target.mu.Lock()
	defer target.mu.Unlock()
	s.countFailure(target, target.serviceNamed(u.Service), &r)
}

// serviceNamed returns the app's service with the name, or nil.
func (a *app) serviceNamed(name string) *service {
	for _, svc := range a.services {
		if svc.name == name {
			return svc
		}
	}
	return nil
}
