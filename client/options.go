package client

import (
	"context"
	"time"
	"unsafe"

	"github.com/soe-router/soe/internal/session"
	"github.com/soe-router/soe/internal/wire"
)

// A Call is an outgoing call or message, as middleware sees it. Middleware may
// change it before passing it on.
type Call struct {
	// App and Service name what is called. App may be an endpoint, "NAME@APP".
	App     string
	Service string
	Payload []byte
	// Headers may be nil; SetHeader allows for that.
	Headers map[string]string
	// OrderKey, Instance, Select, Wait and Fallback are set by the options of those names.
	OrderKey string
	Instance int
	Select   map[string]string
	Wait     bool
	Fallback FallbackTarget
	// OneWay is true for Send and PostBatch, whose invoker returns once the
	// message is queued. Durable is true for Post and PostBatch.
	OneWay  bool
	Durable bool
	// Stream is true for the opening of a stream, whose invoker returns no answer once
	// a provider has accepted it. Payload is then the stream's first bytes. For CallReader,
	// it is true if the body is large, and becomes true in the invoker if the answer is.
	Stream bool
	// Broadcast is true for a broadcast to endpoints, whose invoker returns no answer.
	Broadcast bool

	results      *[]session.BroadcastResult // where the invoker puts a broadcast's
	batch        *session.Batch             // set for a message of PostBatch
	opening      *opening                   // set for a stream, and for CallReader
	largeBody    bool
	id           wire.CallID
	idTo         *string // set by SaveCallID
	answerBuffer []byte  // set by AnswerInto
}

// ID returns the call's id once the next invoker has returned. It is empty before that, and
// for a message that is only queued.
func (c *Call) ID() string { return c.id.String() }

// SetHeader sets one header.
func (c *Call) SetHeader(name, value string) {
	if c.Headers == nil {
		c.Headers = map[string]string{}
	}
	c.Headers[name] = value
}

// An Invoker makes a call, or passes it on to the next middleware.
type Invoker func(ctx context.Context, call *Call) ([]byte, error)

// CallMiddleware wraps outgoing calls.
type CallMiddleware func(next Invoker) Invoker

// A CallOption changes one call. The zero value changes nothing.
type CallOption struct {
	// It is plain data rather than a function, so that a call stays on the stack.
	name, value string
	instance    int
	after       time.Duration
	idTo        *string
	// These are the start and the capacity of the buffer of AnswerInto. A slice field would make
	// CallOption incomparable, and programs may compare options with ==.
	buffer     *byte
	bufferSize int
	kind       optionKind
}

type optionKind uint8

const (
	optionHeader optionKind = 1 + iota
	optionKey
	optionInstance
	optionWait
	optionFallback
	optionSelect
	optionCallID
	optionAnswerBuffer
)

// Header adds a header. A name has at most 255 bytes, and all headers together 64 KiB.
func Header(name, value string) CallOption {
	return CallOption{kind: optionHeader, name: name, value: value}
}

// OrderKey sends the calls that share a key to one instance, which runs them
// one at a time and each caller's in the order sent. A key has at most 255
// bytes and implies [Wait]. An empty key is no key.
func OrderKey(key string) CallOption { return CallOption{kind: optionKey, value: key} }

// Instance sends the call to the instance with that number. Zero lets the router choose.
func Instance(sn int) CallOption { return CallOption{kind: optionInstance, instance: sn} }

// Select sends the call to an instance that has the label, whatever the app's split says. With
// up to 8 of them, the instance must have all. If none has, the call fails with [ErrNotFound]
// unless it has [Wait], and a post's attempt fails. It does not go with [Instance] or an endpoint.
func Select(label, value string) CallOption {
	return CallOption{kind: optionSelect, name: label, value: value}
}

// Wait makes a call that has no provider wait for one until its deadline.
// The app must exist. A call to an endpoint waits for it to come online.
func Wait() CallOption { return CallOption{kind: optionWait} }

// Fallback has a post to an endpoint go to a service of an app instead, if the endpoint has
// not taken it after the given time, from 100 ms to 30 days. Delivery.For names the endpoint.
func Fallback(app, service string, after time.Duration) CallOption {
	return CallOption{kind: optionFallback, name: app, value: service, after: after}
}

// SaveCallID stores the call's id in *id when the call has ended or its stream is open, whether
// or not it has failed. The id of a message that is only queued, as by Send, is empty.
// A Broadcast to instances ignores it, since that is one call for each.
func SaveCallID(id *string) CallOption { return CallOption{kind: optionCallID, idTo: id} }

// AnswerInto has Call append the answer to buffer[:0], in place of allocating it. That saves most
// of the client's work for a large answer. The buffer may be the last answer, or the call's own
// payload. It must not be in use by another call, so middleware must not make this one twice at
// once. A broadcast ignores it.
func AnswerInto(buffer []byte) CallOption {
	return CallOption{kind: optionAnswerBuffer, buffer: unsafe.SliceData(buffer), bufferSize: cap(buffer)}
}

// A FallbackTarget holds the arguments of [Fallback]. Its zero value is no fallback.
type FallbackTarget struct {
	App     string
	Service string
	After   time.Duration
}

func (c *Call) apply(opts []CallOption) {
	for _, o := range opts {
		switch o.kind {
		case optionHeader:
			c.SetHeader(o.name, o.value)
		case optionKey:
			c.OrderKey = o.value
		case optionInstance:
			c.Instance = o.instance
		case optionSelect:
			if c.Select == nil {
				c.Select = map[string]string{}
			}
			c.Select[o.name] = o.value
		case optionWait:
			c.Wait = true
		case optionCallID:
			c.idTo = o.idTo
		case optionAnswerBuffer:
			c.answerBuffer = unsafe.Slice(o.buffer, o.bufferSize)
		case optionFallback:
			c.Fallback = FallbackTarget{App: o.name, Service: o.value, After: o.after}
		}
	}
}
