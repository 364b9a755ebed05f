package verify

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
)

// historySize is how many of each caller's latest calls have a record. It bounds the
// memory of a run, however long the run is.
const historySize = 4096

// A Checker compares what callers report with what providers report. A run must be
// recorded before its call is answered. A Checker is safe for concurrent use.
type Checker struct {
	minGap    time.Duration // the shortest gap that is a finding
	onFinding func(Finding) // called with mu held; may be nil

	mu          sync.Mutex // guards the fields below
	callers     []callerHistory
	posters     []posterHistory
	streamers   []streamerHistory
	report      Report
	started     time.Time
	lastSuccess time.Time // when the current gap began
	lap         Lap       // what has ended since the last call of Lap
}

// A callerHistory tracks one caller's calls, which are numbered from 1.
type callerHistory struct {
	records        [historySize]record // a ring, indexed by the call's number
	begun          uint64              // the highest number given out
	ended          uint64              // the highest number with an outcome
	lastRun        uint64              // the highest number that has run
	forgottenUnrun uint64              // the highest number that left the ring without having run
	toEndpoint     bool                // it calls an endpoint, and starts only once both have logged in
}

// A record is what is known about one call.
type record struct {
	provider   uint8 // the provider of its first run, or 0 if it has not run
	outOfOrder bool  // a later call of its caller ran first
	refused    bool  // its error said that it had not run and would not
}

func (h *callerHistory) record(number uint64) *record { return &h.records[number%historySize] }

func newChecker(callers int, minGap time.Duration, onFinding func(Finding)) *Checker {
	now := time.Now()
	return &Checker{
		minGap: minGap, onFinding: onFinding, started: now, lastSuccess: now,
		callers: make([]callerHistory, callers), posters: make([]posterHistory, posterCount),
	}
}

// begin numbers a caller's next call.
func (c *Checker) begin(caller uint32) callID {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &c.callers[caller]
	h.begun++
	r := h.record(h.begun)
	if h.begun > historySize && r.provider == 0 {
		h.forgottenUnrun = h.begun - historySize
	}
	*r = record{}
	return callID{caller, h.begun}
}

// Ran records that a provider, numbered from 1, started to run a call or accepted a stream.
func (c *Checker) Ran(provider uint8, payload []byte) {
	id, intact := parsePayload(payload)
	c.mu.Lock()
	defer c.mu.Unlock()
	if intact && id.isStream() {
		c.accepted(provider, id)
		return
	}
	if !intact || int(id.caller) >= len(c.callers) || id.number == 0 || id.number > c.callers[id.caller].begun {
		c.addFinding(Finding{Kind: Wrong, Detail: fmt.Sprintf("provider %d got %d bytes that no caller sent", provider, len(payload))}, 1)
		return
	}
	h := &c.callers[id.caller]
	switch r := h.record(id.number); {
	case id.number+historySize <= h.begun:
		// The call's record is gone. If every call since forgottenUnrun ran before
		// leaving the ring, this run is certainly a repeat.
		if id.number > h.forgottenUnrun {
			c.violation(Repeated, id, "ran again much later, at provider %d", provider)
		}
	case r.provider != 0:
		detail := fmt.Sprintf("%v ran at provider %d, and again at provider %d", id, r.provider, provider)
		c.addFinding(Finding{Kind: Repeated, Detail: detail, Provider: int(r.provider)}, 1)
	default:
		r.provider, r.outOfOrder = provider, id.number < h.lastRun
		h.lastRun = max(h.lastRun, id.number)
		if r.refused {
			c.violation(Wrong, id, "ran at provider %d after an error said that it would not", provider)
		}
	}
}

// answered records the outcome of a call.
func (c *Checker) answered(id callID, answer []byte, err error) {
	answerOK := err != nil || bytes.Equal(answer, answerTo(id.payload()))
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &c.callers[id.caller]
	h.ended = max(h.ended, id.number)
	switch r := h.record(id.number); {
	case !answerOK:
		c.violation(Wrong, id, "got an answer that is not its own")
	case err == nil:
		c.succeeded(id)
	default:
		c.addFinding(Finding{Kind: Lost, Detail: fmt.Sprintf("%v failed: %v", id, err), Code: codeOf(err), Provider: int(r.provider)}, 1)
		r.refused = !client.MaybeRan(err)
		if r.refused && r.provider != 0 {
			c.violation(Wrong, id, "ran at provider %d, but its error says that it did not", r.provider)
		}
	}
}

// flushed records the outcome of one caller's one-way messages. An error says how many
// failed but not which, so the others are then not counted as successes.
func (c *Checker) flushed(ids []callID, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		for _, id := range ids {
			c.succeeded(id)
		}
		return
	}
	lost := len(ids)
	if e, ok := errors.AsType[*client.SendError](err); ok {
		lost = e.Failed + e.Pending
	}
	c.addFinding(Finding{Kind: Lost, Detail: fmt.Sprintf("%d of %d messages failed: %v", lost, len(ids), err), Code: codeOf(err)}, uint64(lost))
}

// succeeded checks and counts a call that its caller saw succeed. The caller holds c.mu.
func (c *Checker) succeeded(id callID) {
	switch r := c.callers[id.caller].record(id.number); {
	case r.provider == 0:
		c.violation(Wrong, id, "succeeded, but no provider ran it")
	case r.outOfOrder:
		c.violation(Reordered, id, "ran after a later call with its key")
	}
	c.report.Calls++
	if c.callers[id.caller].toEndpoint {
		c.report.EndpointCalls++
	}
	c.endGap(time.Now())
}

// endGap ends the time since the last success, which is a finding if it was long enough.
// The caller holds c.mu.
func (c *Checker) endGap(now time.Time) {
	gap := now.Sub(c.lastSuccess)
	c.lastSuccess = now
	c.lap.Gap, c.report.LongestGap = max(c.lap.Gap, gap), max(c.report.LongestGap, gap)
	if gap >= c.minGap {
		c.addFinding(Finding{Kind: Gap, Length: gap, Detail: fmt.Sprintf("no call succeeded for %v", gap.Round(time.Millisecond))}, 1)
	}
}

func (id callID) String() string {
	if id.isStream() {
		return fmt.Sprintf("stream %d of streamer %d", id.number, id.caller-firstStreamer)
	}
	return fmt.Sprintf("call %d of caller %d", id.number, id.caller)
}

func codeOf(err error) client.Code {
	if e, ok := errors.AsType[*client.Error](err); ok {
		return e.Code
	}
	return ""
}

func (c *Checker) violation(kind Kind, id callID, format string, args ...any) {
	c.addFinding(Finding{Kind: kind, Detail: id.String() + " " + fmt.Sprintf(format, args...)}, 1)
}

// addFinding lists f, and adds n to the count of its kind. The caller holds c.mu.
func (c *Checker) addFinding(f Finding, n uint64) {
	f.At = time.Now()
	r, list := &c.report, &c.report.Findings
	switch f.Kind {
	case Lost:
		r.Lost += n
	case Repeated:
		r.Repeated += n
	case Reordered:
		r.Reordered += n
	case Wrong:
		r.Wrong += n
	case Gap:
		r.GapCount++
		list = &r.Gaps
	}
	if len(*list) < MaxListed {
		*list = append(*list, f)
	}
	if c.onFinding != nil {
		c.onFinding(f)
	}
}

// Counts returns the totals so far.
func (c *Checker) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.report.Counts
}

// Report returns all that has been found so far.
func (c *Checker) Report() Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.report
	r.Elapsed, r.LongestGap = time.Since(c.started), max(r.LongestGap, time.Since(c.lastSuccess))
	r.LongestStall = max(r.LongestStall, c.presentStall())
	r.Gaps, r.Findings = slices.Clone(r.Gaps), slices.Clone(r.Findings)
	return r
}

// Lap returns the longest gap and stall that have ended since the previous call of Lap.
func (c *Checker) Lap() Lap {
	c.mu.Lock()
	defer c.mu.Unlock()
	lap := c.lap
	c.lap = Lap{}
	return lap
}

// checkpoint returns a function that reports whether each caller has finished a call
// that it began after the checkpoint.
func (c *Checker) checkpoint() (passed func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	begun := make([]uint64, len(c.callers))
	for i := range c.callers {
		begun[i] = c.callers[i].begun
	}
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for i := range c.callers {
			if c.callers[i].toEndpoint && c.callers[i].begun == 0 {
				continue
			}
			// The burst that was under way at the checkpoint does not count.
			if c.callers[i].ended <= begun[i]+burstSize {
				return false
			}
		}
		return true
	}
}
