// Package verify checks the failover guarantees against a real cluster. Callers number
// their calls, providers record every run, and a [Checker] compares the two while
// someone else breaks the cluster. Posters check a mailbox in the same way, and
// streamers check every byte of their streams, in both directions. Endpoints are called
// as providers are, and each must get only its own calls.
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
	// Lost is a call, a post or a stream that failed, or a stored message that never arrived.
	Lost Kind = "lost"
	// Repeated is a run of a call that had run already, or a stream that was accepted twice.
	Repeated Kind = "repeated"
	// Reordered is a successful call that ran after a later one with its key.
	Reordered Kind = "reordered"
	// Wrong is an answer or an error that does not fit what the providers saw, or a
	// stream whose bytes differ from those written.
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
	// Stream says that it is about a stream. Code and Provider then are as for a call.
	Stream bool `json:"stream,omitempty"`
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

	// Streams counts those that ended cleanly with all their bytes, and StreamBytes the
	// bytes that were checked, in both directions together.
	Streams     uint64 `json:"streams"`
	StreamBytes uint64 `json:"stream_bytes"`
	// LostStreams is the part of Lost that is streams.
	LostStreams uint64 `json:"lost_streams"`
	// UnsupportedStreams met a leader of a release without streams, which is no violation.
	UnsupportedStreams uint64 `json:"unsupported_streams"`
	// EndpointCalls is the part of Calls that went to endpoints.
	EndpointCalls uint64 `json:"endpoint_calls"`
}

// Violations is the sum of all that went wrong.
func (c Counts) Violations() uint64 { return c.Lost + c.Repeated + c.Reordered + c.Wrong }

// Add returns the sum of two counts.
func (c Counts) Add(o Counts) Counts {
	return Counts{
		c.Calls + o.Calls, c.Messages + o.Messages, c.Lost + o.Lost, c.Repeated + o.Repeated, c.Reordered + o.Reordered, c.Wrong + o.Wrong,
		c.Streams + o.Streams, c.StreamBytes + o.StreamBytes, c.LostStreams + o.LostStreams, c.UnsupportedStreams + o.UnsupportedStreams,
		c.EndpointCalls + o.EndpointCalls,
	}
}

// Since returns what was counted after earlier.
func (c Counts) Since(earlier Counts) Counts {
	o := earlier
	return Counts{
		c.Calls - o.Calls, c.Messages - o.Messages, c.Lost - o.Lost, c.Repeated - o.Repeated, c.Reordered - o.Reordered, c.Wrong - o.Wrong,
		c.Streams - o.Streams, c.StreamBytes - o.StreamBytes, c.LostStreams - o.LostStreams, c.UnsupportedStreams - o.UnsupportedStreams,
		c.EndpointCalls - o.EndpointCalls,
	}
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
	// LongestStall is the longest that any one stream has waited to open, or for a byte
	// that was due. It too includes one that has not ended.
	LongestStall time.Duration
	// Gaps and Findings, which has the violations, list the first MaxListed.
	Gaps, Findings []Finding
	// EndpointError is why an endpoint last failed to log in, or nil.
	EndpointError error
}

// A Lap is the longest gap and the longest stall of a part of a run, however short they were.
type Lap struct{ Gap, Stall time.Duration }
