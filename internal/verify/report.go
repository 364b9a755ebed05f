// Package verify checks the failover guarantees against a real cluster. Callers number
// their calls, providers record every run, and a [Checker] compares the two while
// someone else breaks the cluster. Posters check a mailbox in the same way.
//
// [Start] begins a [Load], and [Load.Stop] returns the [Report].
package verify

import (
	"time"

	"github.com/soe-router/soe/client"
)

// A Kind is a sort of finding. All but Gap are violations.
type Kind string

// The kinds of finding.
const (
	// Lost is a call or a post that failed, or a stored message that never arrived.
	Lost Kind = "lost"
	// Repeated is a run of a call that had run already.
	Repeated Kind = "repeated"
	// Reordered is a successful call that ran after a later one with its key.
	Reordered Kind = "reordered"
	// Wrong is an answer or an error that does not fit what the providers saw.
	Wrong Kind = "wrong"
	// Gap is a time in which no call succeeded.
	Gap Kind = "gap"
)

// A Finding is one violation or gap.
type Finding struct {
	Kind Kind `json:"kind"`
	// At is when it was found, which for a gap is its end.
	At     time.Time `json:"at"`
	Detail string    `json:"detail"`
	// Length is the length of a gap.
	Length time.Duration `json:"-"`
	// Code is the error of a lost call. Provider ran a lost or repeated call first, if any did.
	Code     client.Code `json:"code,omitempty"`
	Provider int         `json:"provider,omitempty"`
}

// Counts are the totals of a run.
type Counts struct {
	// Calls counts those that succeeded, and Messages those that came through a mailbox.
	Calls     uint64 `json:"calls"`
	Messages  uint64 `json:"messages"`
	Lost      uint64 `json:"lost"`
	Repeated  uint64 `json:"repeated"`
	Reordered uint64 `json:"reordered"`
	Wrong     uint64 `json:"wrong"`
}

// Violations is the sum of all that went wrong.
func (c Counts) Violations() uint64 { return c.Lost + c.Repeated + c.Reordered + c.Wrong }

// Add returns the sum of two counts.
func (c Counts) Add(o Counts) Counts {
	return Counts{c.Calls + o.Calls, c.Messages + o.Messages, c.Lost + o.Lost, c.Repeated + o.Repeated, c.Reordered + o.Reordered, c.Wrong + o.Wrong}
}

// Since returns what was counted after earlier.
func (c Counts) Since(earlier Counts) Counts {
	o := earlier
	return Counts{c.Calls - o.Calls, c.Messages - o.Messages, c.Lost - o.Lost, c.Repeated - o.Repeated, c.Reordered - o.Reordered, c.Wrong - o.Wrong}
}

// MaxListed bounds each list of a Report. The counts go on.
const MaxListed = 1000

// A Report is what a checker has found so far.
type Report struct {
	Counts
	Elapsed time.Duration
	// LongestGap includes one that has not ended.
	LongestGap time.Duration
	GapCount   int
	// Gaps and Findings, which has the violations, list the first MaxListed.
	Gaps, Findings []Finding
}
