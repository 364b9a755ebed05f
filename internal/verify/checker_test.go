package verify

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/client"
)

func (c *Checker) run(provider uint8, id callID) { c.Ran(provider, id.payload()) }
func (c *Checker) answer(id callID)              { c.answered(id, answerTo(id.payload()), nil) }

func (c *Checker) goodCalls(n int) {
	for range n {
		id := c.begin(0)
		c.run(1, id)
		c.answer(id)
	}
}

func TestCheckerJudgesEachHistory(t *testing.T) {
	unknown := &client.Error{Code: client.ErrOutcomeUnknown, MaybeRan: true}
	refused := &client.Error{Code: client.ErrOverloaded}
	for _, test := range []struct {
		name string
		// Calls a and b have been sent, in that order.
		scenario func(c *Checker, a, b callID)
		want     Counts
	}{
		{"calls that run once and in order", func(c *Checker, a, b callID) {
			c.run(1, a)
			c.run(2, b)
			c.answer(b)
			c.flushed([]callID{a}, nil)
		}, Counts{Calls: 2}},
		{"a call that fails", func(c *Checker, a, _ callID) { c.answered(a, nil, unknown) }, Counts{Lost: 1}},
		{"messages that fail", func(c *Checker, a, b callID) {
			c.flushed([]callID{a, b}, &client.SendError{Failed: 1, Err: unknown})
		}, Counts{Lost: 1}},
		{"a second run before the answer", func(c *Checker, a, _ callID) {
			c.run(1, a)
			c.run(2, a)
			c.answer(a)
		}, Counts{Calls: 1, Repeated: 1}},
		{"a second run after the answer", func(c *Checker, a, _ callID) {
			c.run(1, a)
			c.answer(a)
			c.run(1, a)
		}, Counts{Calls: 1, Repeated: 1}},
		{"a second run of a forgotten call", func(c *Checker, a, b callID) {
			c.run(1, a)
			c.run(1, b)
			c.goodCalls(2 * historySize)
			c.run(1, a)
		}, Counts{Calls: 2 * historySize, Repeated: 1}},
		{"a first run of a forgotten call that failed", func(c *Checker, a, _ callID) {
			c.answered(a, nil, unknown)
			c.goodCalls(2 * historySize)
			c.run(1, a)
		}, Counts{Calls: 2 * historySize, Lost: 1}},
		{"a call that is overtaken", func(c *Checker, a, b callID) {
			c.run(1, b)
			c.run(1, a)
			c.flushed([]callID{a, b}, nil)
		}, Counts{Calls: 2, Reordered: 1}},
		{"a failed call that runs late", func(c *Checker, a, b callID) {
			c.answered(a, nil, unknown)
			c.run(1, b)
			c.run(2, a)
			c.answer(b)
		}, Counts{Calls: 1, Lost: 1}},
		{"another call's answer", func(c *Checker, a, b callID) {
			c.run(1, a)
			c.answered(a, answerTo(b.payload()), nil)
		}, Counts{Wrong: 1}},
		{"an answer without a run", func(c *Checker, a, _ callID) { c.answer(a) }, Counts{Calls: 1, Wrong: 1}},
		{"a refusal of a call that ran", func(c *Checker, a, _ callID) {
			c.run(1, a)
			c.answered(a, nil, refused)
		}, Counts{Lost: 1, Wrong: 1}},
		{"a run after a refusal", func(c *Checker, a, _ callID) {
			c.answered(a, nil, refused)
			c.run(1, a)
		}, Counts{Lost: 1, Wrong: 1}},
		{"payloads that nobody sent", func(c *Checker, a, _ callID) {
			c.Ran(1, nil)
			c.Ran(1, append(a.payload(), 0))
			c.run(1, callID{0, 3})
			c.run(1, callID{9, 1})
		}, Counts{Wrong: 4}},
	} {
		t.Run(test.name, func(t *testing.T) {
			notified := 0
			c := newChecker(1, time.Hour, func(Finding) { notified++ })
			test.scenario(c, c.begin(0), c.begin(0))
			r := c.Report()
			if r.Counts != test.want || notified != int(r.Violations()) || len(r.Findings) != notified {
				t.Errorf("got %+v, want %+v; told of %d, listed %v", r.Counts, test.want, notified, r.Findings)
			}
		})
	}
}

func TestCheckerMeasuresGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChecker(1, 100*time.Millisecond, nil)
		for _, quiet := range []time.Duration{99, 250, 1} {
			time.Sleep(quiet * time.Millisecond)
			c.goodCalls(1)
		}
		if r := c.Report(); len(r.Gaps) != 1 || r.Gaps[0].Length != 250*time.Millisecond || r.Violations() != 0 {
			t.Errorf("got %+v, want one gap of 250 ms", r)
		}
		if first, second := c.Lap().Gap, c.Lap().Gap; first != 250*time.Millisecond || second != 0 {
			t.Errorf("the laps are %v and %v", first, second)
		}
		time.Sleep(time.Second)
		c.answered(c.begin(0), nil, client.ErrDeadline)
		if got := c.Report().LongestGap; got != time.Second {
			t.Errorf("a failure ended the gap: the longest is %v", got)
		}
	})
}

func TestCheckerCountsMoreThanItLists(t *testing.T) {
	c := newChecker(1, time.Hour, nil)
	for range 3 * MaxListed {
		c.answered(c.begin(0), nil, client.ErrDeadline)
	}
	if r := c.Report(); r.Lost != 3*MaxListed || len(r.Findings) != MaxListed {
		t.Errorf("counted %d and listed %d", r.Lost, len(r.Findings))
	}
}
