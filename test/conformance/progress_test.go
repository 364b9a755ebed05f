//go:build linux

package main

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/test/rig"
)

func TestProgressIsCountedAndAFailureIsExplainedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output rig.Output
		p := newProgress(&output, 2)
		p.countDuring(&output, func() {
			p.record(job{row{check: &check{name: "a"}}, &driver{ctx: t.Context(), ready: message{Name: "x"}}, new(result)}, result{failed, "why"})
			time.Sleep(progressInterval)
			synctest.Wait()
			if want := "--- x failed a\n    why\n\n1 of 2 checks done\n"; output.String() != want {
				t.Errorf("the output so far is %q, want %q", &output, want)
			}
		})
	})
}

func TestTheEndOfADriverIsOneFailure(t *testing.T) {
	ctx, end := context.WithCancel(t.Context())
	defer end()
	var output strings.Builder
	p, got := newProgress(&output, 3), new(result)
	j := job{row{check: &check{name: "a"}}, &driver{ctx: ctx}, got}
	for i, want := range []outcome{failed, failed, notRun} {
		p.record(j, result{failed, "why"})
		if got.outcome != want {
			t.Errorf("result %d is %s, want %s", i, got.outcome, want)
		}
		end() // only the first failure is that of a running driver
	}
	if n := strings.Count(output.String(), "why"); n != 2 {
		t.Errorf("%d failures are explained, want 2:\n%s", n, &output)
	}
}

func TestADriverThatSupportsNoSelectedCheckDoesNotConform(t *testing.T) {
	var output strings.Builder
	rows := selectRows(regexp.MustCompile("^calls/wait"))
	drivers := []*driver{{ready: message{Name: "x"}}, {ready: message{Name: "y"}}}
	if report(&output, rows, drivers, [][]result{{{outcome: passed}, {outcome: unsupported}}}) || !strings.Contains(output.String(), "y supports none") {
		t.Errorf("the run must fail, and name the driver y:\n%s", &output)
	}
}
