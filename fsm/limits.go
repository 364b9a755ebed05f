package fsm

import (
	"fmt"
	"time"
)

// The limits of the state. Lengths are in bytes.
const (
	MaxAppID     = 32767
	MaxServices  = 1024 // names per app
	MaxMayCall   = 8192 // entries per app
	MaxInstances = 255  // sessions with services per app
	MaxBans      = 20000
	MaxReason    = 1024 // of a ban
	MaxLabel     = 256  // a session's name, SDK, address and token
	MaxAudit     = 1000 // entries kept
	MaxCommand   = 16 << 20
)

// badRequest turns what package names finds wrong into a refusal.
func badRequest(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Code: CodeBadRequest, Message: err.Error()}
}

func checkLength(what, text string, limit int) error {
	if len(text) > limit {
		return refuse(CodeBadRequest, "%s is %d bytes long; the limit is %d", what, len(text), limit)
	}
	return nil
}

func refuse(code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// checkTime refuses the times that a snapshot could not hold in UTC.
func checkTime(what string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return refuse(CodeBadRequest, "%s is in the year %d; use 1 to 9999", what, year)
	}
	return nil
}
