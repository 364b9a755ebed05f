// Package script runs the Starlark program that validates, converts and routes a
// dispatcher's messages. A script has no file, network, clock or memory between
// messages, so a message that is read twice is routed alike.
package script

import (
	"errors"
	"fmt"
	"log/slog"

	"go.starlark.net/lib/math"
	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// MaxPosts bounds what one message may become.
const MaxPosts = 64

// An Input is one message of the queue.
type Input struct {
	Origin, Key string
	Headers     map[string]string
	Body        []byte
}

// A Post is one message for a mailbox. What the script left out is the Input's,
// and To is then empty.
type Post struct {
	To, Key string
	Headers map[string]string
	Body    []byte
}

// Limits apply to each message. Steps also applies to the script's top level.
type Limits struct {
	Steps int
	// Output is the bytes of all its posts together.
	Output int
}

// A rejection is a script's verdict on a message, as against a fault of its own.
type rejection string

func (r rejection) Error() string { return string(r) }

// A program is frozen, and so safe for concurrent use.
type program struct {
	route  *starlark.Function
	limits Limits
	log    *slog.Logger
}

var (
	dialect     = &syntax.FileOptions{Set: true, While: true, TopLevelControl: true}
	predeclared = starlark.StringDict{
		"json": jsonModule(), "math": math.Module,
		"post": starlark.NewBuiltin("post", newPost), "reject": starlark.NewBuiltin("reject", reject),
	}
)

func compile(name string, text []byte, limits Limits, log *slog.Logger) (*program, error) {
	p := &program{limits: limits, log: log}
	globals, err := starlark.ExecFileOptions(dialect, p.thread(), name, text, predeclared)
	if err != nil {
		return nil, locate(err)
	}
	if p.route, _ = globals["route"].(*starlark.Function); p.route == nil || p.route.NumParams() != 1 {
		return nil, fmt.Errorf("%s does not define the function route(msg)", name)
	}
	return p, nil
}

func (p *program) thread() *starlark.Thread {
	t := &starlark.Thread{
		Print: func(_ *starlark.Thread, text string) {
			p.log.Debug("the script printed", "text", fmt.Sprintf("%.1000s", text))
		},
		Load: func(*starlark.Thread, string) (starlark.StringDict, error) {
			return nil, errors.New("a script is one file; json and math need no load")
		},
		OnMaxSteps: func(t *starlark.Thread) { t.Cancel(fmt.Sprintf("over the limit of %d steps", p.limits.Steps)) },
	}
	t.SetMaxExecutionSteps(uint64(p.limits.Steps))
	return t
}

func (p *program) run(in Input) ([]Post, error) {
	thread := p.thread()
	result, err := starlark.Call(thread, p.route, starlark.Tuple{&message{in: in, thread: thread}}, nil)
	if verdict, ok := errors.AsType[rejection](err); ok {
		return nil, verdict
	} else if err != nil {
		return nil, locate(err)
	}
	list, ok := result.(*starlark.List)
	if !ok {
		list = starlark.NewList([]starlark.Value{result})
	}
	if list.Len() > MaxPosts {
		return nil, fmt.Errorf("route returned %d posts; the limit is %d", list.Len(), MaxPosts)
	}
	posts, room := make([]Post, list.Len()), p.limits.Output
	for i := range posts {
		value, ok := list.Index(i).(*post)
		if !ok {
			// None is no way to drop, or a forgotten return would lose messages.
			return nil, fmt.Errorf("route returned %s; it must return post(...), a list of them, or [] to drop the message", list.Index(i).Type())
		}
		if posts[i], err = value.build(thread, in, &room); errors.Is(err, errOutput) {
			return nil, fmt.Errorf("route returned more than the limit of %d bytes", p.limits.Output)
		} else if err != nil {
			return nil, err
		}
	}
	return posts, nil
}

// locate adds the line of the script at which an error arose.
func locate(err error) error {
	if e, ok := errors.AsType[*starlark.EvalError](err); ok {
		for i := range e.CallStack {
			if at := e.CallStack.At(i).Pos; at.Line > 0 {
				return fmt.Errorf("%s: %w", at, err)
			}
		}
	}
	return err
}

func reject(_ *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	var reason string
	if err := starlark.UnpackArgs(b.Name(), args, kwargs, "reason", &reason); err != nil {
		return nil, err
	}
	return nil, rejection("rejected: " + reason)
}
