// Package control gives the project's own packages the parts of a client that
// are not in its public API: raw control requests, events, and what nodes say
// while they have no leader. Package client fills in the hooks.
package control

import (
	"context"
	"errors"

	"github.com/soe-router/soe/internal/wire"
)

// Request sends a control request on c, a *client.Client, and returns the body
// of its answer. A nil body is sent empty, and any other as JSON. It waits for
// a connection, and fails with outcome_unknown if that drops before the answer.
// Its errors are *client.Error.
var Request func(ctx context.Context, c any, op int16, body any) ([]byte, error)

// Members returns the members in the last no_leader that c, a *client.Client,
// has seen since it last logged in, or nil.
var Members func(c any) []wire.Member

// Options extend a client's Config. The functions run one at a time and in
// order, on the goroutine that runs Config.OnState.
type Options struct {
	// OnEvent, if set, logs in with events and gets each NOTICE. Events that
	// find 65,536 others waiting for it are dropped.
	OnEvent func(event int16, body []byte)
	// OnNoLeader gets the members in each no_leader, during Dial too.
	OnNoLeader func(members []wire.Member)
}

type optionsKey struct{}

// With returns a context that makes client.Dial use o.
func With(ctx context.Context, o Options) context.Context {
	return context.WithValue(ctx, optionsKey{}, o)
}

// From returns the options that With put in ctx.
func From(ctx context.Context) Options {
	o, _ := ctx.Value(optionsKey{}).(Options)
	return o
}

// NoLeader is wrapped by the error of a Dial that reached only nodes without a leader.
type NoLeader struct{ Members []wire.Member }

func (*NoLeader) Error() string { return "no leader" }

// MembersOf returns the members in the error of a failed Dial, or nil.
func MembersOf(err error) []wire.Member {
	if e, ok := errors.AsType[*NoLeader](err); ok {
		return e.Members
	}
	return nil
}
