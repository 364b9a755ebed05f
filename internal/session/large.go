package session

import (
	"context"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

// MaxPayload returns the cluster's limit on a payload or an answer in one frame.
func (s *Session) MaxPayload() int {
	s.mu.Lock() // not lock and unlock, because nothing becomes due
	defer s.mu.Unlock()
	return s.tables.MaxPayload()
}

// Timeout returns how long a call may take if its context has no deadline.
func (s *Session) Timeout() time.Duration { return s.cfg.Timeout }

// InvokeLarge is Invoke for a caller that can take an answer of any size. It returns
// either the answer, or the stream in which that comes.
func (s *Session) InvokeLarge(ctx context.Context, call *Call) ([]byte, *Stream, error) {
	if ctx.Err() != nil {
		return nil, nil, s.export(contextError(ctx))
	}
	p := pendingCalls.Get().(*pendingCall)
	defer p.release()
	p.offer = s.newStream()
	if err := s.roundTrip(ctx, p, call); err != nil {
		return nil, nil, s.export(err)
	}
	if !p.call.Streamed {
		return p.call.Answer, nil, nil
	}
	p.offer.state, p.offer.callID = p.call.Offer, call.ID
	return nil, p.offer, nil
}

// MaxPayload is that of the job's session. A job can start before Dial has returned, when
// its owner has no other way to that session.
func (j *Job) MaxPayload() int { return j.session.MaxPayload() }

// Large reports whether the call has a stream for its answer. If it also Opens, that
// stream has its body.
func (j *Job) Large() bool { return j.task.Large }

// AnswerWithStream accepts the stream of a Large call while its handler goes on. cancel,
// which may be nil, is called when the stream ends. The stream is closed when the handler
// returns, with the handler's error.
func (j *Job) AnswerWithStream(cancel context.CancelCauseFunc) (*Stream, error) {
	s := j.session
	st := s.newStream()
	s.lock()
	defer s.unlock()
	state, refusal := s.tables.AnswerWithStream(s.now, &j.task, (*streamWatcher)(st))
	if refusal != nil {
		return nil, s.export(fromWire(refusal))
	}
	st.state, st.cancel, j.stream = state, cancel, st
	return st, nil
}

// MarkAnswerWhole records that all of the answer has been written to the job's stream.
// Without that, the stream never ends cleanly.
func (j *Job) MarkAnswerWhole() {
	j.session.mu.Lock() // not lock and unlock, because nothing becomes due
	defer j.session.mu.Unlock()
	j.answerWhole = true
}

// closeAnswer closes the job's stream once its handler has returned, with the session's lock held.
func (j *Job) closeAnswer(failure *wire.Error) {
	if failure == nil && !j.answerWhole {
		failure = HandlerError(calls.CodeHandler, "a middleware returned before its handler had finished the answer", nil)
	}
	_ = j.stream.close(failure) // a handler that has failed may have closed it
}

// markLargeBody makes p the OPEN of a call whose body is in the stream.
func (p *pendingCall) markLargeBody() *codedError {
	headers, fits := wire.WithStreamHeader(wire.LargeBody, p.call.Headers)
	if !fits {
		return errorf(wire.CodeBadRequest, "the headers take %d bytes with that of a large call; the limit is %d", len(headers), wire.MaxHeaders)
	}
	p.call.Headers = headers
	return nil
}
