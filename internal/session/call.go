package session

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// A Call is an outgoing call, one-way message or post. See client.Call for its fields.
type Call struct {
	App     string
	Service string
	Payload []byte
	// AnswerBuffer is that of client.AnswerInto.
	AnswerBuffer []byte
	Headers      map[string]string
	OrderKey     string
	Instance     int
	Select       map[string]string
	Wait         bool
	OneWay       bool
	Durable      bool
	Fallback     Fallback
	// Broadcast is for every login of an endpoint, or for all the endpoints of an app.
	Broadcast bool
	// Batch, if set, collects the post instead of its being sent at once.
	Batch *Batch
	// LargeBody marks a stream as that of a call, whose body it carries.
	LargeBody bool

	// ID is set once the call has ended, or its stream is open. It stays zero for a one-way
	// message that is queued.
	ID wire.CallID
}

// Invoke makes a call and waits for its answer. A one-way message is only
// queued, and Flush reports its outcome.
func (s *Session) Invoke(ctx context.Context, call *Call) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, s.export(contextError(ctx))
	}
	p := pendingCalls.Get().(*pendingCall)
	err := p.init(call)
	if err == nil && call.Batch != nil {
		call.Batch.add(p)
	} else if err == nil {
		err = s.enqueue(ctx, p, call.OneWay)
	}
	if err != nil {
		call.ID = p.call.ID()
		p.release()
		return nil, s.export(err)
	}
	if call.OneWay {
		return nil, nil // the outbox or the batch now owns p
	}
	defer p.release()

	err = s.awaitResult(ctx, p)
	call.ID = p.call.ID()
	if err != nil {
		return nil, s.export(err)
	}
	return p.call.Answer, nil
}

// roundTrip sends a call that is not one-way, and waits until p has its result.
func (s *Session) roundTrip(ctx context.Context, p *pendingCall, call *Call) *codedError {
	if err := p.init(call); err != nil {
		return err
	}
	err := s.enqueue(ctx, p, false)
	if err == nil {
		err = s.awaitResult(ctx, p)
	}
	call.ID = p.call.ID()
	return err
}

// awaitResult waits until p has finished, and returns its error.
func (s *Session) awaitResult(ctx context.Context, p *pendingCall) *codedError {
	ended := s.awaitAnswer(ctx, p)
	if p.call.Err == nil {
		return nil
	}
	err := p.failure()
	if p.call.Flags&wire.FlagDurable != 0 {
		err = postError(err)
	}
	if ended != nil && ended.Code == err.Code {
		err.cause = ended.cause
	}
	return err
}

// A pendingCall is a call that is under way. They are pooled, with their buffers.
type pendingCall struct {
	call     calls.Call
	to       destination
	fallback Fallback
	began    time.Duration // when its deadline was fixed
	done     chan struct{} // gets one value when the call has finished
	next     *pendingCall  // links the finished calls that unlock wakes

	opening *opening // nil unless the call opens a stream
	offer   *Stream  // nil unless its answer may come in a stream

	// These are for a one-way message, whose sender does not wait.
	sequence    uint64 // its number in the outbox, or 0 for any other call
	payloadCopy []byte
}

var pendingCalls = sync.Pool{New: func() any { return &pendingCall{done: make(chan struct{}, 1)} }}

// failure returns the error of a call that has failed, with its id.
func (p *pendingCall) failure() *codedError {
	err := fromWire(p.call.Err)
	err.CallID = p.call.ID().String()
	return err
}

// release returns p to the pool.
func (p *pendingCall) release() {
	p.call = calls.Call{Key: p.call.Key[:0], Headers: p.call.Headers[:0], Endpoint: p.call.Endpoint[:0]}
	p.sequence, p.opening, p.offer = 0, nil, nil
	if cap(p.payloadCopy) > writeSize {
		p.payloadCopy = nil
	}
	pendingCalls.Put(p)
}

// init checks a call and encodes it into p, apart from its ids and its deadline.
func (p *pendingCall) init(call *Call) *codedError {
	p.to, p.fallback = newDestination(call.App, call.Service), call.Fallback
	if err := p.to.check(call); err != nil {
		return err
	}
	if p.fallback != (Fallback{}) {
		if err := p.fallback.check(p.to, call.Durable); err != nil {
			return err
		}
	}
	switch {
	case len(call.OrderKey) > wire.MaxKey:
		return errorf(wire.CodeBadRequest, "the order key has %d bytes; the limit is %d", len(call.OrderKey), wire.MaxKey)
	case call.Instance < 0 || call.Instance > math.MaxUint8:
		return errorf(wire.CodeBadRequest, "the instance, %d, is not between 1 and %d", call.Instance, math.MaxUint8)
	}
	out := &p.call
	if len(call.Select) > 0 {
		if err := p.addSelector(call); err != nil {
			return err
		}
	}
	for name, value := range call.Headers {
		if name == wire.StreamHeader && wire.IsStreamMark(value, p.opening != nil) {
			continue // it was passed on from another call, and would be taken for this one's mark
		}
		headers, err := out.Headers.Add(name, value)
		if err != nil {
			return errorf(wire.CodeBadRequest, "%w", err)
		}
		out.Headers = headers
	}
	out.Owner, out.Sn, out.Payload = p, uint8(call.Instance), call.Payload
	out.Key, out.Endpoint = append(out.Key, call.OrderKey...), append(out.Endpoint, p.to.endpoint...)
	if !call.OneWay && !call.Broadcast {
		out.AnswerBuffer = call.AnswerBuffer
	}
	if call.Broadcast {
		out.Sn = wire.EveryLogin
	}
	if call.Durable && p.to.endpoint != "" && len(out.Headers) > wire.MaxEndpointPostHeaders {
		return errorf(wire.CodeTooLarge, "the headers take %d bytes; the limit for a post to an endpoint is %d", len(out.Headers), wire.MaxEndpointPostHeaders)
	}
	if call.Wait || call.OrderKey != "" {
		out.Flags = wire.FlagWait
	}
	if call.Durable {
		out.Flags = wire.FlagDurable | wire.FlagWait
	}
	if call.OneWay && call.Batch == nil {
		p.payloadCopy = append(p.payloadCopy[:0], call.Payload...)
		out.Payload = p.payloadCopy
	}
	if call.LargeBody {
		return p.markLargeBody()
	}
	return nil
}

// enqueue resolves a call's names and hands it to the call tables. A one-way
// message first waits for room in the outbox.
func (s *Session) enqueue(ctx context.Context, p *pendingCall, oneWay bool) *codedError {
	timeout := s.timeout(ctx)
	s.lock()
	defer s.unlock()
	s.calledAt, p.began = s.now, s.now
	if err := s.startCall(ctx, s.now+timeout, p, oneWay); err != nil {
		return s.failUnsent(p, err)
	}
	return nil
}

// startCall is enqueue with the lock held.
func (s *Session) startCall(ctx context.Context, deadline time.Duration, p *pendingCall, oneWay bool) *codedError {
	if err := s.resolveFallback(ctx, deadline, p); err != nil {
		return err
	}
	for {
		if s.refusal != nil {
			return s.refusalError()
		}
		if err := s.resolveCall(ctx, deadline, p); err != nil {
			return err
		}
		if s.refusal != nil { // resolve may have released the lock
			return s.refusalError()
		}
		if !oneWay || s.outbox.hasRoom(p, s.cfg.HighWater) {
			if oneWay {
				s.outbox.add(p)
			}
			if p.opening != nil {
				if err := s.prepareOpen(p); err != nil {
					return err
				}
			}
			if p.offer != nil {
				s.tables.Offer(&p.call, (*streamWatcher)(p.offer))
			}
			s.tables.Caller.Start(&p.call)
			return nil
		}
		if err := s.await(ctx, deadline, s.outbox.room.next()); err != nil {
			err.Message += " at the high-water mark"
			return err
		}
	}
}

// awaitAnswer waits, without the lock, until p has finished. If ctx ends first,
// it cancels the call and returns the context's error.
func (s *Session) awaitAnswer(ctx context.Context, p *pendingCall) *codedError {
	done := ctx.Done()
	if done == nil {
		<-p.done // which is cheaper than a select
		return nil
	}
	select {
	case <-p.done:
		return nil
	case <-done:
	}
	ended := contextError(ctx)
	s.lock()
	if ended.Code == wire.CodeDeadline {
		s.tables.Caller.Expire(s.now, &p.call)
	} else {
		s.tables.Caller.Cancel(&p.call, ended.Code, ended.Message)
	}
	s.unlock()
	<-p.done
	return ended
}

// takeFinished takes the calls that have finished from the call tables. It
// passes one-way messages to the outbox, and returns the rest as a linked list,
// for their callers to be woken once the lock is free.
func (s *Session) takeFinished() (first *pendingCall) {
	tail := &first
	for call := s.tables.Caller.Finished(); call != nil; call = s.tables.Caller.Finished() {
		p := call.Owner.(*pendingCall)
		if !call.Sent() {
			s.reportUnsent(p, fromWire(call.Err))
		}
		if call.ByRouter {
			switch call.Err.Code {
			case wire.CodeNotFound, wire.CodeNoService, wire.CodeNotAuthorized:
				delete(s.routes, p.to.target) // its ids may be out of date
				delete(s.routes, p.fallback.target())
			}
		}
		if p.sequence != 0 {
			s.outbox.finish(p)
			p.release()
		} else {
			*tail, tail = p, &p.next
		}
	}
	return first
}
