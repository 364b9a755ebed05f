package adminapi

import (
	"testing"
	"time"

	"github.com/soe-router/soe/internal/histogram"
)

func TestQuantilesFallInTheirBucket(t *testing.T) {
	var o Outcomes
	if _, ok := o.Latency.Quantile(0.5); ok {
		t.Error("an empty histogram has a median")
	}
	for range 98 {
		o.Observe(100 * time.Microsecond)
	}
	o.Observe(time.Second)
	o.Observe(time.Second)
	for q, want := range map[float64]time.Duration{0.5: 100 * time.Microsecond, 0.99: time.Second} {
		if got, _ := o.Latency.Quantile(q); histogram.Coarse.Bucket(got) != histogram.Coarse.Bucket(want) {
			t.Errorf("quantile %v = %v, want about %v", q, got, want)
		}
	}
}
