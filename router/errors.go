package router

import (
	"errors"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

func errNoQuorum() error {
	return wire.Errorf(wire.CodeUnavailable, "this node no longer leads, or reaches no quorum")
}

func errSessionExpired() error { return wire.Errorf(wire.CodeSessionExpired, "the session has ended") }

// clusterError turns the error of a change into one for a client, which says
// whether the change may still take effect. It passes nil through.
func clusterError(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*fsm.Error](err); ok {
		return &wire.Error{Code: refusal.Code, Message: refusal.Message}
	}
	if errors.Is(err, ErrNotLeader) {
		return errNoQuorum()
	}
	return &wire.Error{
		Code: wire.CodeUnavailable, MaybeRan: true,
		Message: "the change may or may not have been made: " + err.Error(),
	}
}

// asWireError gives an error without a code the one that makes a client try again.
func asWireError(err error) *wire.Error {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known
	}
	return &wire.Error{Code: wire.CodeUnavailable, Message: err.Error()}
}
