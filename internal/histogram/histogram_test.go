package histogram

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQuantilesAreWithinOnePercentAndNeverTooShort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h Recorder
	durations := make([]time.Duration, 10_000)
	for i := range durations {
		durations[i] = time.Duration(math.Exp(random.Float64() * 30)) // 1 ns to 3 h
		h.Add(durations[i])
	}
	slices.Sort(durations)
	for _, q := range []float64{0.001, 0.1, 0.5, 0.9, 0.99, 0.999, 1} {
		exact := durations[int(math.Ceil(q*float64(len(durations))))-1]
		if got := h.Quantile(q); got < exact || got > exact+exact/100 {
			t.Errorf("quantile %v is %v, and exactly %v", q, got, exact)
		}
	}
	h.Add(math.MaxInt64)
	if h.Quantile(1) != math.MaxInt64 || h.Count() != 10_001 {
		t.Errorf("after the longest duration: max %v of %d", h.Quantile(1), h.Count())
	}
}

func TestEachBucketEndsAtItsBound(t *testing.T) {
	for i := range CoarseBuckets - 1 {
		bound := Coarse.Bound(i)
		if below, at := Coarse.Bucket(bound-time.Microsecond), Coarse.Bucket(bound); below != i || at != i+1 {
			t.Errorf("around %v: buckets %d and %d, want %d and %d", bound, below, at, i, i+1)
		}
	}
	if last := Coarse.Bound(CoarseBuckets - 1); last < time.Hour {
		t.Errorf("the last bucket ends at %v", last)
	}
}
