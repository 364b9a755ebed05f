package session

import (
	"context"

	"github.com/soe-router/soe/internal/wire"
)

// OpenStream opens a stream, and returns once a provider has accepted it. The call's
// payload is written to it first, and with closeWrite that is all. As much of the payload
// as fits travels with the OPEN, which saves a round trip.
func (s *Session) OpenStream(ctx context.Context, call *Call, closeWrite bool) (*Stream, error) {
	if ctx.Err() != nil {
		return nil, s.export(contextError(ctx))
	}
	p := pendingCalls.Get().(*pendingCall)
	defer p.release()
	st := s.newStream()
	p.opening = &opening{stream: st, rest: call.Payload, closeWrite: closeWrite}
	if err := s.roundTrip(ctx, p, call); err != nil {
		return nil, s.export(err)
	}
	st.callID = call.ID
	if err := p.opening.finish(ctx); err != nil {
		err.CallID = st.CallID()
		return nil, s.export(err)
	}
	return st, nil
}

// An opening is the part of a pendingCall that opens a stream.
type opening struct {
	stream     *Stream
	rest       []byte // the first bytes that have not been written
	closeWrite bool
}

// prepareOpen makes the caller's end of the stream, once the call has its ids.
func (s *Session) prepareOpen(p *pendingCall) *codedError {
	o, table := p.opening, &s.tables.Streams
	n := min(len(o.rest), table.MaxFirstBytes())
	state, payload, err := table.Open(p.call.App, p.call.Service, o.rest[:n], o.closeWrite && n == len(o.rest), (*streamWatcher)(o.stream))
	if err != nil {
		return fromWire(err)
	}
	o.stream.state, o.rest = state, o.rest[n:]
	p.call.Stream, p.call.Payload = state, payload
	return nil
}

// finish writes the first bytes that did not fit the OPEN. It is called without the
// lock, and fails only if ctx ends. If the stream ends instead, Read tells why, after any
// bytes that the provider has sent.
func (o *opening) finish(ctx context.Context) *codedError {
	st := o.stream
	if len(o.rest) > 0 {
		stop := context.AfterFunc(ctx, func() {
			ended := contextError(ctx)
			_ = st.Close(&wire.Error{Code: ended.Code, Message: ended.Message})
		})
		_, _ = st.Write(o.rest)
		if !stop() {
			ended := contextError(ctx)
			ended.MaybeRan = true
			return ended
		}
	}
	if o.closeWrite {
		_ = st.CloseWrite()
	}
	return nil
}

// Opens reports whether the call asks for a stream.
func (j *Job) Opens() bool { return j.task.Header.Kind == wire.KindOpen }

// AcceptStream has the job's stream accepted, if its handler now returns without an
// error. serve then runs on a goroutine of its own. Its context has the values of ctx,
// and ends with the stream.
func (j *Job) AcceptStream(ctx context.Context, serve func(context.Context, *Stream)) {
	j.serveStream = func(st *Stream) {
		ctx, st.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
		go serve(ctx, st)
	}
}

// acceptStream makes the provider's end of a stream for a job whose handler has succeeded,
// and returns the answer to the OPEN. Since this is done under the same hold of the lock
// as the answer, no stream is accepted for a session that has ended.
func (s *Session) acceptStream(j *Job) ([]byte, *wire.Error) {
	t := &j.task
	switch {
	case j.serveStream == nil:
		return nil, wire.Errorf(wire.CodeUnsupported, "a middleware answered in place of the stream's handler")
	case t.Interrupted:
		return nil, wire.Errorf(wire.CodeCanceled, "the caller gave the stream up before it was accepted")
	case s.now >= t.Deadline:
		return nil, wire.Errorf(wire.CodeDeadline, "the deadline came before the provider could accept the stream")
	}
	st := s.newStream()
	state, answer, refusal := s.tables.AcceptStream(t, (*streamWatcher)(st))
	if refusal != nil {
		return nil, refusal
	}
	st.state, t.Payload = state, nil // the stream has a copy of its first bytes, and may last long
	j.serveStream(st)
	return answer, nil
}

// Done returns a channel that is closed some time after the session has been closed.
func (s *Session) Done() <-chan struct{} { return s.done }
