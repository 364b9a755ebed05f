package main

import (
	"fmt"
	"slices"
)

// confidence is the least probability with which an estimate's interval holds the true median.
const confidence = 0.95

// An estimate is the median of some rounds, and an interval for the median of all rounds that
// could have been run.
type estimate struct {
	median, low, high float64
	// confident is false if the rounds are too few for the confidence. The interval is then their range.
	confident bool
}

// estimateMedian takes the interval from the order of the values, as the sign test does. So it
// assumes nothing about their distribution, and a round that was disturbed has little effect.
func estimateMedian(values []float64) estimate {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	e := estimate{median: summarize(values).Median, low: sorted[0], high: sorted[n-1]}

	// Each value is below the true median with a probability of a half. Without its k lowest and k
	// highest values, the interval misses that median if at most k values are on one side of it.
	exactly := 1.0 // the probability that exactly k values are below it
	for range n {
		exactly /= 2
	}
	atMost := exactly
	for k := 0; 1-2*atMost >= confidence; k++ {
		e.low, e.high, e.confident = sorted[k], sorted[n-1-k], true
		exactly *= float64(n-k) / float64(k+1)
		atMost += exactly
	}
	return e
}

func (e estimate) String() string {
	if e.low == e.high {
		return formatNumber(e.median)
	}
	return fmt.Sprintf("%s (%s to %s)", formatNumber(e.median), formatNumber(e.low), formatNumber(e.high))
}

// values returns the metric of each round.
func (r *row) values(m metric) []float64 {
	var values []float64
	for _, s := range r.Samples {
		values = append(values, s.Values[m])
	}
	return values
}

// ratios divides the metric by that of the peer, for each round that both have completed.
// The two trials of a round ran within seconds, so a slow spell of the machine cancels out.
func (r *row) ratios(m metric, peer *row) []float64 {
	var ratios []float64
	for _, s := range r.Samples {
		if i := slices.IndexFunc(peer.Samples, func(p sample) bool { return p.Round == s.Round }); i >= 0 {
			ratios = append(ratios, s.Values[m]/peer.Samples[i].Values[m])
		}
	}
	return ratios
}
