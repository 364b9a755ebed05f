//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
)

// A summary is all the outcomes of one fault.
type summary struct {
	name         string
	outcomes     []faults.Outcome
	counts       verify.Counts
	gaps, stalls []time.Duration
}

// summarize groups outcomes by fault, in the order of faults.All.
func summarize(outcomes []faults.Outcome) (summaries []summary) {
	for _, f := range faults.All() {
		s := summary{name: f.Name}
		for _, o := range outcomes {
			if o.Fault == f.Name {
				s.outcomes = append(s.outcomes, o)
				s.counts = s.counts.Add(o.Counts)
				s.gaps, s.stalls = append(s.gaps, o.Gap), append(s.stalls, o.Stall)
			}
		}
		if s.outcomes != nil {
			summaries = append(summaries, s)
		}
	}
	return summaries
}

// formatTable returns a table with one row for each fault that ran.
func formatTable(outcomes []faults.Outcome) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "FAULT\tTIMES\tFAILED\tRUN TWICE\tOUT OF ORDER\tWRONG\tMEDIAN GAP\tWORST GAP\tLOST STREAMS\tMEDIAN STALL\tWORST STALL")
	note := ""
	for _, s := range summarize(outcomes) {
		c := s.counts
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%s\t%s\t%d\t%s\t%s\n",
			s.name, len(s.gaps), c.Lost-c.LostStreams, c.Repeated, c.Reordered, c.Wrong, formatMillis(median(s.gaps)), formatMillis(slices.Max(s.gaps)),
			c.LostStreams, formatMillis(median(s.stalls)), formatMillis(slices.Max(s.stalls)))
		if strings.HasSuffix(s.name, "provider") {
			note = "\nA killed provider's own calls fail with outcome_unknown, or run again if they are idempotent. Its own streams are lost.\n"
		}
	}
	w.Flush()
	return text.String() + note
}

func median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func formatMillis(d time.Duration) string {
	return fmt.Sprint(d.Round(time.Millisecond).Milliseconds(), " ms")
}
