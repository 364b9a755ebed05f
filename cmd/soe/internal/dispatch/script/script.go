// Package script runs the Starlark program that validates, converts and routes a
// dispatcher's messages. A script has no file, network, clock or memory between
// messages, so a message that is read twice is routed alike.
package script

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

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

// A Post is one message for a mailbox. A field that the script left out has the Input's
// value, except for To, which is then empty.
type Post struct {
	To, Key string
	Headers map[string]string
	Body    []byte
	// Fallback is the "app/service" that gets a post which its endpoint has not taken
	// within FallbackAfter. Both are set, or neither.
	Fallback      string
	FallbackAfter time.Duration
}

// Limits bound what a script may do for each message.
type Limits struct {
	// Steps is the most Starlark steps. It also applies to the script's top level.
	Steps int
	// Output is the most bytes of all the message's posts together. The limits on the JSON
	// that a script decodes grow with it.
	Output int
}

// A rejection is the error from reject(). It means that the message is bad, and not that
// the script has a bug.
type rejection string

func (r rejection) Error() string { return string(r) }

// A program is a compiled script. Its globals are frozen, so it is safe for concurrent
// use.
type program struct {
	route  *starlark.Function
	limits Limits
	log    *slog.Logger
}

var (
	syntaxOptions = &syntax.FileOptions{Set: true, While: true, TopLevelControl: true}
	predeclared   = starlark.StringDict{
		"json": jsonModule(), "math": math.Module, "int": starlark.NewBuiltin("int", toInt),
		"post": starlark.NewBuiltin("post", newPost), "reject": starlark.NewBuiltin("reject", reject),
	}
)

// compile runs a script's top level, and finds its route function.
func compile(name string, text []byte, limits Limits, log *slog.Logger) (*program, error) {
	p := &program{limits: limits, log: log}
	globals, err := starlark.ExecFileOptions(syntaxOptions, p.thread(), name, text, predeclared)
	if err != nil {
		return nil, withPosition(err)
	}
	p.route, _ = globals["route"].(*starlark.Function)
	if p.route == nil || p.route.NumParams() != 1 {
		return nil, fmt.Errorf("%s does not define the function route(msg)", name)
	}
	return p, nil
}

// thread returns a new Starlark thread with the step limit, and with load() disabled.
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
	t.SetLocal(limitsKey, p.limits)
	return t
}

// run calls route(msg), and converts what it returns.
func (p *program) run(in Input) ([]Post, error) {
	thread := p.thread()
	result, err := starlark.Call(thread, p.route, starlark.Tuple{&message{in: in, thread: thread}}, nil)
	if rejected, ok := errors.AsType[rejection](err); ok {
		return nil, rejected
	} else if err != nil {
		return nil, withPosition(err)
	}
	list, ok := result.(*starlark.List)
	if !ok {
		list = starlark.NewList([]starlark.Value{result})
	}
	if list.Len() > MaxPosts {
		return nil, fmt.Errorf("route returned %d posts; the limit is %d", list.Len(), MaxPosts)
	}
	posts, budget := make([]Post, list.Len()), p.limits.Output
	for i := range posts {
		value, ok := list.Index(i).(*post)
		if !ok {
			// None does not drop the message, because a forgotten return would then lose messages.
			return nil, fmt.Errorf("route returned %s; it must return post(...), a list of them, or [] to drop the message", list.Index(i).Type())
		}
		posts[i], err = value.build(thread, in, &budget)
		if errors.Is(err, errOutputTooLarge) {
			return nil, fmt.Errorf("route returned more than the limit of %d bytes", p.limits.Output)
		} else if err != nil {
			return nil, err
		}
	}
	return posts, nil
}

// withPosition adds the line of the script at which an error arose.
func withPosition(err error) error {
	if e, ok := errors.AsType[*starlark.EvalError](err); ok {
		for i := range e.CallStack {
			if at := e.CallStack.At(i).Pos; at.Line > 0 {
				return fmt.Errorf("%s: %w", at, err)
			}
		}
	}
	return err
}

// reject is the builtin reject(reason).
func reject(_ *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	var reason string
	if err := starlark.UnpackArgs(b.Name(), args, kwargs, "reason", &reason); err != nil {
		return nil, err
	}
	return nil, rejection("rejected: " + reason)
}
