// Package body checks the JSON bodies of control requests, and fits answers into
// a frame. Its errors are ready to be sent to the client.
package body

import (
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
)

// Decode parses the body of a control frame into v.
func Decode(f wire.Frame, v any) error {
	if err := f.Decode(v); err != nil {
		return wire.Errorf(wire.CodeBadRequest, "the body is not the expected JSON: %s", excerpt.Message(err))
	}
	return nil
}

// DecodeUpTo is Decode for a body that may have at most limit bytes.
func DecodeUpTo(limit int, f wire.Frame, v any) error {
	if err := CheckRange("the body's size", len(f.Body()), 0, limit); err != nil {
		return err
	}
	return Decode(f, v)
}

// CheckRange refuses an n that is not from low to high. what names it in the error.
func CheckRange(what string, n, low, high int) error {
	if n < low || n > high {
		return wire.Errorf(wire.CodeBadRequest, "%s, %d, is not between %d and %d", what, n, low, high)
	}
	return nil
}
