package scheduler

import (
	"strconv"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/calllog"
)

// This file describes the calls that have ended to the call log. Making a record costs more
// than routing the call does. So of the calls that succeed quickly, it makes one only for a
// sample, unless somebody watches the log.

// The sample of an app is its first sampleBurst calls, and then one in each sampleInterval.
// So it has every call of an app that is not busy.
const (
	sampleInterval = 10 * time.Millisecond
	sampleBurst    = 1000
)

// SetCallLog replaces the scheduler's own log. It must be called before any frame is handled.
func (s *Scheduler) SetCallLog(log *calllog.Log) { s.log = log }

// sample reports whether the app's sample has room for a call, and takes that room.
func (a *app) sample(now time.Duration) bool {
	if a.sampleUsed-now >= sampleBurst*sampleInterval {
		return false
	}
	a.sampleUsed = max(a.sampleUsed, now) + sampleInterval
	return true
}

// recordSuccess logs a call that has been answered with so many bytes, if the log wants it.
func (a *app) recordSuccess(now time.Duration, c *call, answerBytes int) {
	sampled := a.sample(now)
	if sampled || c.header.Flags&wire.FlagRetry != 0 || a.scheduler.log.Wants(now-c.arrived) {
		a.record(now, c, &adminapi.CallRecord{Outcome: calllog.OK, AnswerBytes: answerBytes}, sampled)
	}
}

// recordProviderError logs a call that its provider has answered with an ERROR. It returns
// the code under which that is counted. A handler that fails once its time is up has timed out.
func (a *app) recordProviderError(b Batch, c *call, payload []byte) (counted string) {
	now, code := b.Now(), wire.ErrorCode(payload)
	r := adminapi.CallRecord{Outcome: code, FailedBy: calllog.ByProvider, AnswerBytes: len(payload)}
	counted = calllog.ByProvider
	if now >= c.deadline || code == wire.CodeDeadline && c.nearDeadline(now) {
		r = adminapi.CallRecord{Outcome: wire.CodeDeadline, FailedBy: calllog.ByRouter, Reason: a.deadlineError(c).Message}
		counted = wire.CodeDeadline
	} else if !wire.IsFailure(payload) {
		a.outcomes(c.service).Declined++
	}
	a.record(now, c, &r, false)
	return counted
}

// recordFailure logs a call that ends with no answer from a provider. The latency of one that
// has timed out is counted, or the histogram would leave out the slowest calls.
func (a *app) recordFailure(b Batch, c *call, err *wire.Error) {
	a.countUnanswered(b.Now(), c, err.Code)
	r := adminapi.CallRecord{Outcome: err.Code, FailedBy: calllog.ByRouter, Reason: err.Message}
	switch err.Code {
	case wire.CodeDeadline:
		a.outcomes(c.service).Observe(b.Now() - c.arrived)
	case wire.CodeCanceled:
		r.FailedBy = calllog.ByCaller
	}
	a.record(b.Now(), c, &r, false)
}

// record adds what the call says of itself to r, which has its outcome, and logs that.
func (a *app) record(now time.Duration, c *call, r *adminapi.CallRecord, sampled bool) {
	e, _ := c.frame.Envelope() // it was parsed when it came
	c.caller.describeRequest(r, c.header, c.id, e.Headers)
	a.describeTargetOf(r, c.header, c.service)
	r.RequestBytes = c.payloadSize
	if c.endpoint != nil {
		r.Endpoint = c.endpoint.name
	} else if c.broadcast != nil {
		r.Endpoint = names.AllEndpoints
	}
	dispatched := now
	if in := c.instance; in != nil {
		r.Instance, r.Session, dispatched = in.sn, in.session, c.dispatched
	}
	if c.broadcasting() {
		dispatched = c.dispatched
	}
	r.QueueMicros, r.HandlerMicros = (dispatched - c.arrived).Microseconds(), (now - dispatched).Microseconds()
	if c.broadcast != nil {
		r.Kind = wire.CallBroadcast
	}
	if c.isMessage() {
		d, _ := wire.CutDelivery(e.Headers)
		r.Kind, r.Caller, r.MessageID, r.Attempt = wire.CallDelivery, names.JoinAddress(d.Endpoint, d.App), d.ID, d.Attempt
		r.QueueMicros = calllog.MailboxMicros(d.Posted, r.HandlerMicros)
	}
	a.scheduler.log.Add(r, calllog.Route{From: c.header.FromID, To: a.id}, sampled)
}

// describeRequest sets the fields of a record that a request of the session's tells.
func (s *Session) describeRequest(r *adminapi.CallRecord, h wire.Header, id wire.CallID, headers wire.Headers) {
	r.ID, r.Caller, r.CallerInstance = id.String(), names.JoinAddress(s.endpoint, s.app.name), s.sn
	r.Resent, r.TraceID = h.Flags&wire.FlagRetry != 0, wire.TraceID(headers.Traceparent())
	switch {
	case h.Kind == wire.KindOpen:
		r.Kind = wire.CallStream
	case h.Flags&wire.FlagDurable != 0:
		r.Kind = wire.CallPost
	default:
		r.Kind = wire.CallPlain
	}
}

// describeTargetOf names the app and the service of a request. Either may be nil, and is
// then named by its id.
func (a *app) describeTargetOf(r *adminapi.CallRecord, h wire.Header, svc *service) {
	if a != nil {
		r.App = a.name
	} else {
		r.App = "#" + strconv.Itoa(int(h.ToID))
	}
	if svc != nil {
		r.Service = svc.name
	} else {
		r.Service = "#" + strconv.Itoa(int(h.Service))
	}
}

// A postTrail is what a PendingPost keeps for its record.
type postTrail struct {
	target  *app
	arrived time.Duration
	bytes   int
	traceID string
	sampled bool
}

// record logs a post that has been stored, if the log wants it, or one that the replicated
// state has refused. It needs no app's lock held.
func (p *PendingPost) record(b Batch, refusal *wire.Error) {
	s, took := p.caller, b.Now()-p.trail.arrived
	log := s.app.scheduler.log
	if refusal == nil && !p.trail.sampled && p.header.Flags&wire.FlagRetry == 0 && !log.Wants(took) {
		return
	}
	r := adminapi.CallRecord{Endpoint: p.endpoint, Outcome: calllog.OK, RequestBytes: p.trail.bytes, QueueMicros: took.Microseconds()}
	s.describeRequest(&r, p.header, wire.CallID{Caller: s.id, MessageID: p.header.MessageID}, nil)
	r.TraceID = p.trail.traceID
	target := p.trail.target
	target.describeTargetOf(&r, p.header, p.service)
	if refusal == nil {
		log.Add(&r, calllog.Route{From: s.app.id, To: target.id}, p.trail.sampled)
		return
	}
	r.Outcome, r.FailedBy, r.Reason = refusal.Code, calllog.ByRouter, refusal.Message
	target.mu.Lock()
	defer target.mu.Unlock()
	s.countFailure(target, p.service, &r)
}
