package client

import (
	"context"
	"encoding/json"

	"github.com/soe-router/soe/internal/excerpt"
)

// A Codec turns the values of [Invoke] and [Func] into payloads and back. Both
// ends of a call must use the same one.
type Codec interface {
	Marshal(v any) ([]byte, error)
	// Unmarshal is given a pointer to the value.
	Unmarshal(payload []byte, v any) error
}

func (c *Client) codecOrJSON() Codec {
	if c.codec == nil {
		return jsonCodec{}
	}
	return c.codec
}

// jsonCodec is the default Codec.
type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

// Unmarshal takes an empty payload for the zero value, so that a service
// without arguments can be called without a body.
func (jsonCodec) Unmarshal(payload []byte, v any) error {
	if len(payload) == 0 {
		return nil
	}
	return json.Unmarshal(payload, v)
}

// Invoke is [Client.Call] with values in place of payloads.
func Invoke[Out any](ctx context.Context, c *Client, app, service string, in any, opts ...CallOption) (Out, error) {
	var out Out
	codec := c.codecOrJSON()
	payload, err := codec.Marshal(in)
	if err != nil {
		return out, Errorf(ErrBadRequest, "encoding the request to %s/%s: %w", app, service, err)
	}
	payload, err = c.Call(ctx, app, service, payload, opts...)
	if err != nil {
		return out, err
	}
	if err := codec.Unmarshal(payload, &out); err != nil {
		e := Errorf(ErrBadAnswer, "decoding the answer of %s/%s: %w", app, service, err)
		e.MaybeRan = true
		return out, e
	}
	return out, nil
}

// Func makes a handler of a function of values. A payload that does not decode
// is answered with [ErrBadRequest].
func Func[In, Out any](fn func(context.Context, In) (Out, error)) Handler {
	return func(ctx context.Context, req *Request) ([]byte, error) {
		codec := req.codec()
		var in In
		if err := codec.Unmarshal(req.Payload, &in); err != nil {
			e := Errorf(ErrBadRequest, "decoding the request: %w", err)
			e.Message = excerpt.Text(e.Message) // a decoder may repeat the whole payload
			return nil, e
		}
		out, err := fn(ctx, in)
		if err != nil {
			return nil, err
		}
		return codec.Marshal(out)
	}
}
