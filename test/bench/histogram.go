package main

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is the bits kept after a duration's leading one: an error under 1%.
const precision = 7

// A histogram counts durations, from any goroutine and in fixed memory.
type histogram struct {
	buckets [64 << precision]atomic.Int64
}

func (h *histogram) add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-precision-1, 0)
	h.buckets[shift<<precision+int(d>>shift)].Add(1)
}

func (h *histogram) count() (n int64) {
	for i := range h.buckets {
		n += h.buckets[i].Load()
	}
	return n
}

// quantile returns the middle of the bucket that holds the given share of the durations.
func (h *histogram) quantile(share float64) time.Duration {
	left := int64(math.Ceil(share * float64(h.count())))
	for i := range h.buckets {
		if left -= h.buckets[i].Load(); left <= 0 {
			shift := max(i>>precision-1, 0)
			return time.Duration(i-shift<<precision)<<shift + 1<<shift/2
		}
	}
	return 0
}
