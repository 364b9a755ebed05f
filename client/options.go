package client

import (
	"context"

	"github.com/soe-router/soe/internal/session"
)

// A Call is an outgoing call or message, as middleware sees it. Middleware may
// change it before passing it on.
type Call struct {
	// App and Service name what is called.
	App     string
	Service string
	Payload []byte
	// Headers may be nil; SetHeader allows for that.
	Headers map[string]string
	// OrderKey, Instance and Wait are set by the options of those names.
	OrderKey string
	Instance int
	Wait     bool
	// OneWay is true for Send and PostBatch, whose invoker returns once the
	// message is queued. Durable is true for Post and PostBatch.
	OneWay  bool
	Durable bool
	// Stream is true for the opening of a stream, whose invoker returns no answer once
	// a provider has accepted it. Payload is then the stream's first bytes. For CallReader,
	// it is true if the body is large, and becomes true in the invoker if the answer is.
	Stream bool

	batch     *session.Batch // set for a message of PostBatch
	opening   *opening       // set for a stream, and for CallReader
	largeBody bool
}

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
	kind        optionKind
}

type optionKind uint8

const (
	optionHeader optionKind = 1 + iota
	optionKey
	optionInstance
	optionWait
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

// Wait makes a call that has no provider wait for one until its deadline.
// The app must exist.
func Wait() CallOption { return CallOption{kind: optionWait} }

func (c *Call) apply(opts []CallOption) {
	for _, o := range opts {
		switch o.kind {
		case optionHeader:
			c.SetHeader(o.name, o.value)
		case optionKey:
			c.OrderKey = o.value
		case optionInstance:
			c.Instance = o.instance
		case optionWait:
			c.Wait = true
		}
	}
}
