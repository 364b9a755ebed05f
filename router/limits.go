package router

import (
	"cmp"
	"fmt"

	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// Limits are the bounds that an operator can set. A zero field has its default.
type Limits struct {
	// MaxPayload bounds the payload of a call or an answer, in bytes.
	MaxPayload int
	// SessionsPerApp bounds an app's sessions, connected or not, other than those of
	// its endpoints. EndpointSessionsPerApp bounds those.
	SessionsPerApp, EndpointSessionsPerApp int
	// LoginsPerSecond bounds an app's new sessions, with a burst of two seconds'
	// worth. Those of its endpoints are counted apart, and resumes not at all.
	LoginsPerSecond int
	// CallsPerSecond bounds the calls that an app makes, with a burst of one
	// second's worth.
	CallsPerSecond int
	// QueuedBytesPerApp bounds the memory held by an app's unanswered calls. The app may
	// also have one open stream for each KiB of it.
	QueuedBytesPerApp int
	// Memory is what the process may use, or 0 if that is not known. One app may
	// then hold an eighth of it at most, and the router sheds load once half is in use.
	Memory int
	// MailboxBytes bounds the messages in all mailboxes together. The leader's value
	// holds for the whole cluster. For a router, 0 is no limit. Package server makes
	// 0 a fifth of the disk that has the data folder.
	MailboxBytes int
}

// DefaultLimits returns the defaults.
func DefaultLimits() Limits {
	return Limits{
		MaxPayload: 4 << 20, SessionsPerApp: 50_000, EndpointSessionsPerApp: 2_000_000, LoginsPerSecond: 10_000,
		CallsPerSecond: 5_000_000, QueuedBytesPerApp: 256 << 20,
	}
}

// The bounds that are fixed.
const (
	minPayloadLimit, maxPayloadLimit = 1 << 10, 64 << 20
	maxRateLimit                     = 1_000_000_000

	// slotsPerSession bounds a session's unanswered calls, and minCallerBytes their
	// payloads, unless one payload may be larger.
	slotsPerSession = 1024
	minCallerBytes  = 16 << 20
	// callMargin is more than the scheduler charges an app for a call beside its frame.
	callMargin = 1024
	// bytesPerStream is more than the router keeps for a stream. An app may have as many
	// streams as its limit of queued bytes would hold.
	bytesPerStream = 1024
)

// Resolve fills in the defaults, and refuses limits that cannot work. Its error
// refers to a field as Config.Limits.MaxPayload.
func (l Limits) Resolve() (Limits, error) {
	d := DefaultLimits()
	l.MaxPayload = cmp.Or(l.MaxPayload, d.MaxPayload)
	l.SessionsPerApp = cmp.Or(l.SessionsPerApp, d.SessionsPerApp)
	l.EndpointSessionsPerApp = cmp.Or(l.EndpointSessionsPerApp, d.EndpointSessionsPerApp)
	l.LoginsPerSecond = cmp.Or(l.LoginsPerSecond, d.LoginsPerSecond)
	l.CallsPerSecond = cmp.Or(l.CallsPerSecond, d.CallsPerSecond)
	l.QueuedBytesPerApp = cmp.Or(l.QueuedBytesPerApp, d.QueuedBytesPerApp)
	refuse := func(field string, value int, unit, format string, args ...any) (Limits, error) {
		return l, fmt.Errorf("Config.Limits.%s is %s; it must be %s", field, plural.Count(value, unit), fmt.Sprintf(format, args...))
	}
	oneCall := l.maxLength() + callMargin
	switch {
	case l.MaxPayload < minPayloadLimit || l.MaxPayload > maxPayloadLimit:
		return refuse("MaxPayload", l.MaxPayload, "byte", "between 1 KiB and 64 MiB")
	case l.SessionsPerApp < 1:
		return refuse("SessionsPerApp", l.SessionsPerApp, "session", "positive")
	case l.EndpointSessionsPerApp < 1:
		return refuse("EndpointSessionsPerApp", l.EndpointSessionsPerApp, "session", "positive")
	case l.LoginsPerSecond < 1 || l.LoginsPerSecond > maxRateLimit:
		return refuse("LoginsPerSecond", l.LoginsPerSecond, "login", "between 1 and %d", maxRateLimit)
	case l.CallsPerSecond < 1 || l.CallsPerSecond > maxRateLimit:
		return refuse("CallsPerSecond", l.CallsPerSecond, "call", "between 1 and %d", maxRateLimit)
	case l.MailboxBytes < 0:
		return refuse("MailboxBytes", l.MailboxBytes, "byte", "positive")
	case l.Memory != 0 && l.Memory < 16*l.MaxPayload:
		return refuse("Memory", l.Memory, "byte", "at least %d, which is 16 times Config.Limits.MaxPayload", 16*l.MaxPayload)
	case l.QueuedBytesPerApp < oneCall:
		return refuse("QueuedBytesPerApp", l.QueuedBytesPerApp, "byte", "at least %d, to hold one call of Config.Limits.MaxPayload", oneCall)
	}
	return l, nil
}

// maxLength bounds the Length of a frame after login.
func (l Limits) maxLength() int { return l.MaxPayload + wire.MaxOverhead }

// callerBytes bounds the payloads of one session's unanswered calls.
func (l Limits) callerBytes() int { return max(minCallerBytes, l.MaxPayload) }

// maxOutput bounds what waits to be written to one client. The requests at an
// instance fill at most half of it, and one frame more.
func (l Limits) maxOutput() int { return 4 * l.callerBytes() }

// appBytes is QueuedBytesPerApp, lowered to an eighth of Memory if that is known.
func (l Limits) appBytes() int {
	if l.Memory == 0 {
		return l.QueuedBytesPerApp
	}
	return min(l.QueuedBytesPerApp, max(l.Memory/8, l.maxLength()+callMargin))
}

func (l Limits) forScheduler() scheduler.Limits {
	return scheduler.Limits{
		Slots: slotsPerSession, Bytes: l.callerBytes(), MaxPayload: l.MaxPayload,
		InstanceBytes: l.maxOutput() / 2, AppBytes: l.appBytes(), AppRate: l.CallsPerSecond,
		AppStreams: l.appBytes() / bytesPerStream, StreamBytes: l.maxOutput() / 4,
	}
}

// trunkBytes bounds what waits to be written to one trunk at the leader, and to all of an edge's.
func (l Limits) trunkBytes() int {
	if l.Memory == 0 {
		return 4 * l.maxOutput()
	}
	return min(4*l.maxOutput(), l.Memory/backlogsDivisor)
}
