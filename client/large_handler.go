package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/soe-router/soe/internal/session"
)

// A ReaderHandler answers a call whose body and answer may have any size. body returns
// io.EOF only after the whole body, so a handler that gets another error must not act on
// what it has read. The caller sees the end of the answer only if the handler returns nil.
// The handler must not write from two goroutines at once, or after it has returned.
//
// Its context ends when the caller gives up or runs out of time, the session ends or the
// handler returns. It has no deadline, since a large call outlives [Request.Deadline].
type ReaderHandler func(ctx context.Context, req *Request, body io.Reader, answer io.Writer) error

// HandleReader is Handle for a service that also takes the large calls of
// [Client.CallReader]. A call keeps its place in Config.Window, and its order key, until
// the handler returns.
//
// The answer is held back until it is complete or over the cluster's limit on a payload.
// A caller that uses Call gets [ErrTooLarge] for a larger one. The Mux's middleware wraps
// the whole handler, and sees no body and no answer that is over that limit.
func (m *Mux) HandleReader(name string, handler ReaderHandler, opts ...ServiceOption) {
	if handler == nil {
		panic(fmt.Sprintf("client: the handler of %q is nil", name))
	}
	m.Handle(name, handler.serve, opts...)
	m.service(name).takesLarge = true
}

// Deadline returns when the caller stops waiting, unless the answer has by then grown too
// large for one frame. ok is false for a stream, and so for a call with a large body.
func (r *Request) Deadline() (deadline time.Time, ok bool) {
	if r.job == nil || r.Stream {
		return time.Time{}, false
	}
	return r.job.Deadline()
}

// maxUnsent is how much of an answer that cannot be sent a handler may write. Up to that
// it runs to its end, as a Handler would. The limit stops one that writes without end.
const maxUnsent = 64 << 20

// A largeContext ends the context of a ReaderHandler. That follows the call until the
// call has a stream, and from then on the stream.
type largeContext struct {
	cancel        context.CancelCauseFunc
	stopFollowing func() bool
}

// runLarge runs the handler, with its middleware, of a service that takes large calls.
func (j *job) runLarge(handler Handler) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(j))
	defer cancel(nil)
	j.large = &largeContext{cancel, context.AfterFunc(j, func() { cancel(j.Err()) })}
	defer j.large.stopFollowing()
	payload, err := handler(ctx, &j.request)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		err = context.DeadlineExceeded
	}
	return payload, err
}

// serve is the Handler that stands for h beneath all middleware.
func (h ReaderHandler) serve(ctx context.Context, req *Request) ([]byte, error) {
	if req.job == nil {
		return nil, Errorf(ErrUnsupported, "a middleware has replaced the request with one that is no copy of it")
	}
	w := &answerWriter{job: req.job, limit: req.job.MaxPayload()}
	var body io.Reader = bytes.NewReader(req.Payload)
	if req.job.Opens() {
		if err := w.takeStream(); err != nil {
			return nil, err
		}
		body = bodyReader{w.stream}
	}
	// The stream gets a failure at once, so that middleware which hides the error or
	// recovers from the panic cannot make a part of the answer look whole.
	var err error = Errorf(ErrPanic, "the handler panicked")
	defer func() {
		if err != nil && w.stream != nil {
			_ = w.stream.Close(toWire(err))
		}
	}()
	err = w.outcome(h(ctx, req, body, w))
	if err != nil {
		return nil, err
	}
	if w.stream != nil {
		w.job.MarkAnswerWhole()
	}
	return w.held, nil
}

// A bodyReader hides all of a stream but Read.
type bodyReader struct{ io.Reader }

// An answerWriter holds an answer back until it is over the limit, and then writes it to
// the call's stream.
type answerWriter struct {
	job    *job
	limit  int
	size   int64           // of all that was written before there was a stream
	held   []byte          // the answer, while it is within the limit
	stream *session.Stream // nil until the answer goes there
	err    error           // why a Write has failed
}

func (w *answerWriter) Write(p []byte) (int, error) {
	if w.err == nil {
		w.err = w.write(p)
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

func (w *answerWriter) write(p []byte) error {
	if w.stream == nil {
		w.size += int64(len(p))
		switch {
		case w.size <= int64(w.limit):
			w.held = append(w.held, p...)
			return nil
		case w.job.Large():
			if err := w.takeStream(); err != nil {
				return err
			}
		case w.size > maxUnsent:
			return Errorf(ErrTooLarge, "the answer has more than %d bytes; the cluster's limit is %d", maxUnsent, w.limit)
		default:
			w.held = nil
			return nil
		}
	}
	_, err := w.stream.Write(p)
	return err
}

// takeStream accepts the call's stream, and writes what was held back to it.
func (w *answerWriter) takeStream() error {
	stream, err := w.job.AnswerWithStream(w.job.large.cancel)
	if err != nil {
		return err
	}
	w.job.large.stopFollowing()
	held := w.held
	w.stream, w.held = stream, nil
	if len(held) == 0 {
		return nil // if the stream has ended already, the handler learns why when it reads
	}
	_, err = stream.Write(held)
	return err
}

// outcome returns the error of a call whose handler has returned err.
func (w *answerWriter) outcome(err error) error {
	switch {
	case w.err != nil:
		return w.err // it is the cause of err, or the handler has overlooked it
	case err == nil && w.stream == nil && w.size > int64(w.limit) && w.job.request.Delivery == nil:
		return Errorf(ErrTooLarge, "the answer has %d bytes; the cluster's limit is %d", w.size, w.limit)
	}
	return err
}

// answerLarge sends a handler's answer in the stream that the caller has offered, if it is
// too large for a frame. It returns what is left for a frame to carry.
func (j *job) answerLarge(payload []byte) ([]byte, error) {
	if len(payload) <= j.MaxPayload() {
		return payload, nil
	}
	stream, err := j.AnswerWithStream(nil)
	if err != nil {
		return nil, err
	}
	if _, err := stream.Write(payload); err != nil {
		return nil, err
	}
	j.MarkAnswerWhole()
	return nil, nil
}
