package script

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	starlarkjson "go.starlark.net/lib/json"
	"go.starlark.net/starlark"
)

// maxDepth is the nesting limit of encoding/json, so whatever was decoded can be encoded
// again.
const maxDepth = 10000

var errOutputTooLarge = errors.New("too much output")

// baseValue is the part of starlark.Value that messages and posts share.
type baseValue struct{}

func (baseValue) Freeze()               {}
func (baseValue) Truth() starlark.Bool  { return true }
func (baseValue) Hash() (uint32, error) { return 0, errors.New("unhashable") }

// A message is route's argument. It decodes its body only if asked to.
type message struct {
	baseValue
	in     Input
	thread *starlark.Thread
	value  starlark.Value
}

func (*message) String() string      { return "<message>" }
func (*message) Type() string        { return "message" }
func (*message) AttrNames() []string { return []string{"headers", "key", "origin", "text", "value"} }

func (m *message) Attr(name string) (starlark.Value, error) {
	switch name {
	case "origin":
		return starlark.String(m.in.Origin), nil
	case "key":
		return starlark.String(m.in.Key), nil
	case "text":
		return starlark.String(m.in.Body), nil
	case "headers":
		headers := starlark.NewDict(len(m.in.Headers))
		for _, name := range slices.Sorted(maps.Keys(m.in.Headers)) {
			_ = headers.SetKey(starlark.String(name), starlark.String(m.in.Headers[name])) // a new dict takes any string
		}
		return headers, nil
	case "value":
		var err error
		if m.value == nil {
			m.value, err = decode(m.thread, m.in.Body)
		}
		return m.value, err
	}
	return nil, nil
}

// A post has the arguments of post(); those left out are nil.
type post struct {
	baseValue
	to                      string
	body, key               starlark.Value
	headers                 *starlark.Dict
	fallback, fallbackAfter string
}

func (*post) String() string { return "<post>" }
func (*post) Type() string   { return "post" }

// Freeze keeps a post at the top level from carrying state between messages.
func (p *post) Freeze() {
	if p.body != nil {
		p.body.Freeze()
	}
	if p.headers != nil {
		p.headers.Freeze()
	}
}

// newPost is the builtin post(to, body, key, headers, fallback, fallback_after).
func newPost(_ *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	p := new(post)
	return p, starlark.UnpackArgs(b.Name(), args, kwargs, "to?", &p.to, "body?", &p.body, "key?", &p.key, "headers?", &p.headers,
		"fallback?", &p.fallback, "fallback_after?", &p.fallbackAfter)
}

// build converts the post, and subtracts its size from budget. It fails if that leaves
// less than zero.
func (p *post) build(t *starlark.Thread, in Input, budget *int) (Post, error) {
	out := Post{To: p.to, Key: in.Key, Headers: in.Headers, Body: in.Body}
	if p.fallback != "" || p.fallbackAfter != "" {
		after, err := time.ParseDuration(p.fallbackAfter)
		if err != nil || p.fallback == "" {
			return out, errors.New(`a post's fallback and fallback_after go together, as "push/notify" and "30s"`)
		}
		out.Fallback, out.FallbackAfter = p.fallback, after
	}
	switch key := p.key.(type) {
	case nil:
	case starlark.String:
		out.Key = string(key)
	case starlark.Int:
		out.Key = key.String()
	default:
		return out, fmt.Errorf("a post's key is a string or an int, not %s", key.Type())
	}
	if p.headers != nil {
		out.Headers = make(map[string]string, p.headers.Len())
		for name, value := range p.headers.Entries() {
			n, nameOK := starlark.AsString(name)
			v, valueOK := starlark.AsString(value)
			if !nameOK || !valueOK {
				return out, fmt.Errorf("a header's name and value are strings, not %s and %s", name.Type(), value.Type())
			}
			out.Headers[n] = v
			*budget -= len(n) + len(v)
		}
	}
	switch body := p.body.(type) {
	case nil:
	case starlark.String:
		out.Body = []byte(body)
	case starlark.Bytes:
		out.Body = []byte(body)
	default:
		if subtractSize(body, *budget, 0) < 0 {
			return out, errOutputTooLarge
		}
		text, err := starlark.Call(t, starlarkjson.Module.Members["encode"], starlark.Tuple{body}, nil)
		if err != nil {
			return out, err
		}
		out.Body = []byte(text.(starlark.String))
	}
	if p.body != nil {
		*budget -= len(out.Body) // an unchanged body is shared, and takes no room
	}
	if *budget < 0 {
		return out, errOutputTooLarge
	}
	return out, nil
}

// subtractSize subtracts a lower bound of v's size as JSON from budget, and stops as
// soon as the result is negative. It runs before encoding, because a few steps can build
// nested lists whose JSON would fill any memory.
func subtractSize(v starlark.Value, budget, depth int) int {
	budget--
	if depth > maxDepth {
		return -1
	}
	switch v := v.(type) {
	case starlark.String:
		budget -= len(v)
	case starlark.Int:
		if _, small := v.Int64(); !small {
			budget -= v.BigInt().BitLen() / 4
		}
	case starlark.Iterable:
		dict, _ := v.(*starlark.Dict)
		for item := range starlark.Elements(v) {
			budget = subtractSize(item, budget, depth+1)
			if budget < 0 {
				break
			}
			if dict != nil {
				value, _, _ := dict.Get(item)
				budget = subtractSize(value, budget, depth+1)
			}
		}
	}
	return budget
}
