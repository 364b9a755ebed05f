package fsm

import (
	"fmt"
	"strings"
	"time"
)

// The limits of the state. Lengths are in bytes.
const (
	MaxAppID       = 32767
	MaxAppName     = 64
	MaxServiceName = 128
	MaxServices    = 1024 // names per app
	MaxMayCall     = 8192 // entries per app
	MaxInstances   = 255  // sessions with services per app
	MaxBans        = 20000
	MaxReason      = 1024 // of a ban
	MaxLabel       = 256  // a session's name, SDK, address and token
	MaxAudit       = 1000 // entries kept
	MaxCommand     = 16 << 20
)

// CheckAppName says why name cannot be an app's, as an *Error.
func CheckAppName(name string) error { return checkName("app name", name, MaxAppName, "") }

// CheckServiceName says why name cannot be a service's, as an *Error.
func CheckServiceName(name string) error { return checkName("service name", name, MaxServiceName, "") }

// CheckMayCall says why entry is not "*", "app" or "app/pattern", as an *Error.
func CheckMayCall(entry string) error {
	if entry == "*" {
		return nil
	}
	app, pattern, hasPattern := strings.Cut(entry, "/")
	err := CheckAppName(app)
	if err == nil && hasPattern {
		err = checkName("service pattern", pattern, MaxServiceName, "*")
	}
	if err != nil {
		return refuse(CodeBadRequest, `may_call entry %.80q is not "*", "app" or "app/pattern": %v`, entry, err)
	}
	return nil
}

func checkName(kind, name string, limit int, extra string) error {
	if name == "" {
		return refuse(CodeBadRequest, "the %s is empty", kind)
	}
	for _, r := range name {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		if !alphanumeric && !strings.ContainsRune("._-", r) && !strings.ContainsRune(extra, r) {
			return refuse(CodeBadRequest, `%s %.80q has the character %q; use ASCII letters, digits, ".", "_" and "-"`, kind, name, r)
		}
	}
	return checkLength(fmt.Sprintf("%s %.80q", kind, name), name, limit)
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
