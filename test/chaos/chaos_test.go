//go:build linux

package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/verify"
	"github.com/soe-router/soe/test/faults"
	"github.com/soe-router/soe/test/rig"
)

func TestTheTableAndThePictureSumUpEachFault(t *testing.T) {
	start := time.Now()
	var outcomes []faults.Outcome
	for _, gap := range []time.Duration{90, 10, 20} {
		outcomes = append(outcomes, faults.Outcome{
			Fault: "kill-leader", Start: start, End: start, Gap: gap * time.Millisecond, Stall: 2 * gap * time.Millisecond,
			Counts: verify.Counts{Lost: 5, LostStreams: 4, Repeated: 2, Reordered: 3},
		})
	}
	if row := strings.Join(strings.Fields(strings.Split(formatTable(outcomes), "\n")[1]), " "); row != "kill-leader 3 3 6 9 0 20 ms 90 ms 12 40 ms 180 ms" {
		t.Errorf("the row is %q", row)
	}
	for _, samples := range [][]sample{{{start, 0}}, {{start, 0}, {start.Add(time.Second), 500}}} {
		var picture struct {
			Texts []string `xml:"text"`
		}
		svg := (&timeline{samples: samples}).draw("<title>", outcomes)
		if err := xml.Unmarshal(svg, &picture); err != nil || !slices.Contains(picture.Texts, "90 ms") || strings.Contains(string(svg), "NaN") {
			t.Errorf("got %v for %s", err, svg)
		}
	}
}

func TestAFatalErrorEndsAScenarioAndItsCleanUpsRun(t *testing.T) {
	var steps []string
	passed := rig.RunStandalone(t.Output(), func(t rig.T) {
		t.Cleanup(func() { steps = append(steps, "first") })
		t.Cleanup(func() { steps = append(steps, "second") })
		t.Fatalf("on purpose")
		steps = append(steps, "after the error")
	})
	if passed || !slices.Equal(steps, []string{"second", "first"}) {
		t.Errorf("passed is %v after %q", passed, steps)
	}
}
