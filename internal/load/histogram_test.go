package load

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestQuantilesAreWithinOnePercentAndNeverFlatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h histogram
	durations := make([]time.Duration, 10_000)
	for i := range durations {
		durations[i] = time.Duration(math.Exp(random.Float64() * 30)) // 1 ns to 3 h
		h.add(durations[i])
	}
	slices.Sort(durations)
	for _, q := range []float64{0.001, 0.1, 0.5, 0.9, 0.99, 0.999, 1} {
		exact := durations[int(math.Ceil(q*float64(len(durations))))-1]
		if got := h.quantile(q); got < exact || got > exact+exact/100 {
			t.Errorf("quantile %v is %v, and exactly %v", q, got, exact)
		}
	}
	if h.add(math.MaxInt64); h.quantile(1) != math.MaxInt64 || h.count() != 10_001 {
		t.Errorf("after the longest duration: max %v of %d", h.quantile(1), h.count())
	}
}
