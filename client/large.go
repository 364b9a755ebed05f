package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/internal/session"
)

// CallReader is Call for a body and an answer of any size, in constant memory. The answer
// must be closed. A nil body is empty.
//
// A body within the cluster's limit on a payload is read first, and sent as by Call. A
// larger one travels in a stream, and gets [ErrTooLarge] unless the service has a
// [ReaderHandler]. A large answer travels in a stream too. Either survives a failover.
//
// ctx bounds the whole call, including the reading of its answer. If it has no deadline,
// Config.Timeout bounds each wait for the provider, so a call that moves can take any time.
//
// A large body is read on another goroutine, while the answer arrives. A Read of body is
// never interrupted, and one may still be under way when the answer has been closed.
func (c *Client) CallReader(ctx context.Context, app, service string, body io.Reader, opts ...CallOption) (*AnswerReader, error) {
	call, limit := Call{App: app, Service: service}, c.session().MaxPayload()
	if body != nil {
		head, err := readHead(body, limit+1)
		if err != nil {
			return nil, bodyError(ctx, err)
		}
		if len(head) > limit {
			return c.callWithLargeBody(ctx, call, io.MultiReader(bytes.NewReader(head), body), limit, opts)
		}
		call.Payload = head
	}
	o := &opening{offer: true}
	call.opening = o
	call.apply(opts)
	answer, err := c.dispatch(ctx, &call)
	switch {
	case err != nil:
		o.abandon()
		return nil, err
	case o.stream != nil:
		return &AnswerReader{large: c.newLargeCall(ctx, o.stream.end)}, nil
	}
	a := &AnswerReader{whole: answer}
	a.unread.Reset(answer)
	return a, nil
}

// callWithLargeBody opens the stream of a call whose body is over the limit, and starts to send the body.
func (c *Client) callWithLargeBody(ctx context.Context, call Call, body io.Reader, limit int, opts []CallOption) (*AnswerReader, error) {
	call.largeBody = true
	s, err := c.openStream(ctx, call, false, opts)
	if e, ok := errors.AsType[*Error](err); ok && e.Code == ErrUnsupported && !e.MaybeRan {
		tooLarge := Errorf(ErrTooLarge, "the body is over the cluster's limit of %d bytes, and %s", limit, e.Message)
		tooLarge.CallID = e.CallID
		return nil, tooLarge
	}
	if err != nil {
		return nil, err
	}
	large := c.newLargeCall(ctx, s.end)
	go large.send(ctx, body)
	return &AnswerReader{large: large}, nil
}

// readHead reads up to n bytes. Those of a bytes.Buffer are not copied.
func readHead(body io.Reader, n int) ([]byte, error) {
	if buffer, ok := body.(*bytes.Buffer); ok {
		return buffer.Next(n), nil
	}
	return io.ReadAll(io.LimitReader(body, int64(n)))
}

// bodyError returns the error of a call whose body could not be read.
func bodyError(ctx context.Context, err error) *Error {
	switch {
	case ctx.Err() != nil:
		return contextError(ctx) // that is the likely cause
	case errors.Is(err, io.EOF):
		return Errorf(ErrBadRequest, "reading the body: %v", err) // it must not match the answer's end
	}
	return Errorf(ErrBadRequest, "reading the body: %w", err)
}

// contextError says that ctx has ended.
func contextError(ctx context.Context) *Error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return Errorf(ErrDeadline, "%w", context.Cause(ctx))
	}
	return Errorf(ErrCanceled, "%w", context.Cause(ctx))
}

// invokeWithOffer is the Invoker beneath all middleware for a call whose answer may be large.
func (o *opening) invokeWithOffer(ctx context.Context, c *Client, call *session.Call) ([]byte, error) {
	o.abandon() // middleware may try again
	answer, end, err := c.session().InvokeLarge(ctx, call)
	if end != nil {
		o.stream = &Stream{end: end}
	}
	return answer, err
}

// An AnswerReader is the answer of [Client.CallReader]. Close may be called while a Read waits.
type AnswerReader struct {
	// An answer that came in one piece is in whole and unread. Any other is read from large.
	whole  []byte
	unread bytes.Reader
	large  *largeCall
}

// Read returns io.EOF only after the whole answer of a handler that has succeeded.
// Any other error is an [*Error], and can come after some of the bytes.
func (a *AnswerReader) Read(p []byte) (int, error) {
	if a.large != nil {
		return a.large.read(p)
	}
	return a.unread.Read(p)
}

// Whole returns the answer if it came in one piece, as that of Call does. Otherwise ok is
// false, and the answer must be read.
func (a *AnswerReader) Whole() (answer []byte, ok bool) { return a.whole, a.large == nil }

// Close gives the call up, unless it has ended. It always returns nil.
func (a *AnswerReader) Close() error {
	if a.large != nil {
		a.large.stopWatching()
		a.large.giveUp(Errorf(ErrCanceled, "the caller closed the answer before its end"))
	}
	return nil
}

// A largeCall is the caller's end of a call that has a stream.
type largeCall struct {
	stream       *session.Stream
	stopWatching func() bool   // stops the context from ending the call
	idleTimeout  time.Duration // 0 if the context has a deadline
	started      time.Time

	// sentAt is when the body last gave bytes or its end, as a time since started. It is
	// readingBody while the call waits for the body, which is no fault of the provider's.
	sentAt atomic.Int64
	// outcome is set once, when the call ends: to io.EOF or an *Error.
	outcome atomic.Pointer[error]
}

const readingBody = math.MaxInt64

func (c *Client) newLargeCall(ctx context.Context, stream *session.Stream) *largeCall {
	l := &largeCall{stream: stream, started: time.Now()}
	if _, bounded := ctx.Deadline(); !bounded {
		l.idleTimeout = c.session().Timeout()
	}
	l.stopWatching = context.AfterFunc(ctx, func() { l.giveUp(contextError(ctx)) })
	return l
}

// giveUp ends the call with an error of the caller's own.
func (l *largeCall) giveUp(e *Error) {
	e.MaybeRan, e.CallID = true, l.stream.CallID()
	l.end(e)
}

// end records the call's outcome, unless it has one, and closes the stream. It never closes
// it cleanly, or the provider could take a part of the body for the whole.
func (l *largeCall) end(outcome error) {
	first := l.outcome.CompareAndSwap(nil, &outcome)
	if first {
		_ = l.stream.Close(toWire(outcome))
	}
}

// send copies the body to the stream.
func (l *largeCall) send(ctx context.Context, body io.Reader) {
	buffer := make([]byte, 64<<10)
	for l.outcome.Load() == nil {
		l.sentAt.Store(readingBody)
		n, readErr := body.Read(buffer)
		l.sentAt.Store(int64(time.Since(l.started)))
		if _, err := l.stream.Write(buffer[:n]); err != nil {
			return // the provider reads no more, and its answer says why
		}
		if readErr == io.EOF { // an error that wraps io.EOF is a failure
			_ = l.stream.CloseWrite()
			return
		}
		if readErr != nil {
			l.giveUp(bodyError(ctx, readErr))
		}
	}
}

// read reads the answer, and ends the call at its end or at an error.
func (l *largeCall) read(p []byte) (int, error) {
	n, err := l.readUnlessIdle(p)
	if err == nil {
		return n, nil
	}
	l.stopWatching()
	l.end(err)
	return n, *l.outcome.Load()
}

// readUnlessIdle reads from the stream. It fails if the provider has neither sent nor taken
// a byte for idleTimeout.
func (l *largeCall) readUnlessIdle(p []byte) (int, error) {
	if l.idleTimeout == 0 {
		return l.stream.Read(p)
	}
	for left := l.idleTimeout; left > 0; {
		_ = l.stream.SetReadDeadline(time.Now().Add(left)) // if the stream is closed, Read says so
		n, err := l.stream.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		left = l.idleTimeout - max(time.Since(l.started)-time.Duration(l.sentAt.Load()), 0)
	}
	message := "the provider has neither taken nor sent a byte for " + l.idleTimeout.String()
	return 0, &Error{Code: ErrDeadline, Message: message, MaybeRan: true, CallID: l.stream.CallID()}
}
