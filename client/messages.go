package client

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"os"
	"sync"
)

// MaxMessage bounds the encoded size of one message on a stream.
const MaxMessage = 4 << 20

// messageHeader is the size of the length that precedes each message.
const messageHeader = 4

// Messages sends values of one type on a stream, and receives values of another, with the
// client's [Codec]. It is safe for concurrent use.
type Messages[Out, In any] struct {
	stream *Stream

	// mu is held for a whole Receive, and guards partial.
	mu sync.Mutex
	// partial has the bytes of a message that has begun, so that a read deadline loses none.
	partial bytes.Buffer
}

// NewMessages uses a stream for messages, at either end. Closing and deadlines are left to
// the stream, which must not be read or written in any other way.
func NewMessages[Out, In any](s *Stream) *Messages[Out, In] { return &Messages[Out, In]{stream: s} }

// Send writes a message. If a write deadline cuts it short, the stream is closed with that error.
func (m *Messages[Out, In]) Send(v Out) error {
	message, err := encodeMessage(m.stream.codec, v)
	if err != nil {
		return err
	}
	n, err := m.stream.Write(message)
	if n > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
		_ = m.stream.CloseWithError(Errorf(ErrDeadline, "the other end's write deadline cut a message short"))
	}
	return err
}

// encodeMessage returns a value as it is written to a stream.
func encodeMessage(codec Codec, v any) ([]byte, error) {
	body, err := codec.Marshal(v)
	if err != nil {
		return nil, Errorf(ErrBadRequest, "encoding a message: %w", err)
	}
	if len(body) > MaxMessage {
		return nil, Errorf(ErrTooLarge, "the message has %d bytes; the limit is %d", len(body), MaxMessage)
	}
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, messageHeader+len(body)), uint32(len(body))), body...), nil
}

// Receive reads a message. It returns io.EOF once the other end has finished cleanly. A
// message that does not decode is [ErrBadRequest] at a provider and [ErrBadAnswer] at a caller.
func (m *Messages[Out, In]) Receive() (In, error) {
	var v In
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.fill(messageHeader); err != nil {
		return v, err
	}
	size := binary.BigEndian.Uint32(m.partial.Bytes())
	if size > MaxMessage {
		return v, ran(Errorf(ErrTooLarge, "a message claims %d bytes, and the limit is %d; the other end may not be sending messages", size, MaxMessage))
	}
	if err := m.fill(messageHeader + int(size)); err != nil {
		return v, err
	}
	body := m.partial.Bytes()[messageHeader:]
	m.partial = bytes.Buffer{} // a codec may keep the bytes
	if err := m.stream.codec.Unmarshal(body, &v); err != nil {
		return v, ran(Errorf(m.badMessage(), "decoding a message: %w", err))
	}
	return v, nil
}

// fill reads until partial has size bytes. It grows with the bytes that come, and not
// with the size that the other end claims.
func (m *Messages[Out, In]) fill(size int) error {
	for m.partial.Len() < size {
		want := min(size-m.partial.Len(), max(m.partial.Len(), 64<<10))
		m.partial.Grow(want)
		room := m.partial.AvailableBuffer()[:want]
		n, err := m.stream.Read(room)
		m.partial.Write(room[:n])
		if errors.Is(err, io.EOF) && m.partial.Len() > 0 {
			return ran(Errorf(m.badMessage(), "the stream ended inside a message: %w", io.ErrUnexpectedEOF))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (m *Messages[Out, In]) badMessage() Code {
	if m.stream.request != nil {
		return ErrBadRequest
	}
	return ErrBadAnswer
}

// ran marks an error that came after a handler had started.
func ran(e *Error) *Error {
	e.MaybeRan = true
	return e
}

// All yields the messages until the other end has finished. An error is yielded last.
func (m *Messages[Out, In]) All() iter.Seq2[In, error] {
	return func(yield func(In, error) bool) {
		for {
			v, err := m.Receive()
			if err == io.EOF || !yield(v, err) || err != nil { //nolint:errorlint // a codec's error may wrap io.EOF
				return
			}
		}
	}
}

// InvokeStream sends one value to a service that [StreamFunc] has made, and yields the
// values that it answers with. An error is yielded last. Each loop over the result opens
// a stream, which lasts until the loop or ctx ends.
func InvokeStream[Out any](ctx context.Context, c *Client, app, service string, in any, opts ...CallOption) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		var (
			none Out
			s    *Stream
		)
		request, err := encodeMessage(c.codecOrJSON(), in)
		if err == nil {
			s, err = c.openStream(ctx, Call{App: app, Service: service, Payload: request}, true, opts)
		}
		if err != nil {
			yield(none, err)
			return
		}
		giveUp := func() { _ = s.CloseWithError(Errorf(ErrCanceled, "the caller has stopped reading")) }
		defer giveUp()
		defer context.AfterFunc(ctx, giveUp)()
		for v, err := range NewMessages[any, Out](s).All() {
			if err != nil && ctx.Err() != nil {
				err = ran(Errorf(Code(toWire(ctx.Err()).Code), "%w", context.Cause(ctx)))
			}
			if !yield(v, err) {
				return
			}
		}
	}
}

// StreamFunc makes a stream handler of a function that gets one value, and sends any number.
func StreamFunc[In, Out any](fn func(ctx context.Context, in In, send func(Out) error) error) StreamHandler {
	return func(ctx context.Context, s *Stream) error {
		m := NewMessages[Out, In](s)
		in, err := m.Receive()
		if err == io.EOF { //nolint:errorlint // a codec's error may wrap io.EOF
			return Errorf(ErrBadRequest, "the stream ended before its request")
		} else if err != nil {
			return err
		}
		return fn(ctx, in, m.Send)
	}
}
