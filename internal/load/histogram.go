package load

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is the bits of a duration that are kept after its highest.
const precision = 7

// A histogram counts durations to within 1%, in fixed memory and without a lock.
type histogram struct {
	buckets [(64 - precision) << precision]atomic.Uint64
}

func (h *histogram) add(d time.Duration) {
	n := uint64(max(d, 0))
	shift := max(bits.Len64(n)-precision-1, 0)
	h.buckets[shift<<precision+int(n>>shift)].Add(1)
}

// highest returns the longest duration that bucket i counts.
func highest(i int) time.Duration {
	shift := max(i>>precision-1, 0)
	return time.Duration(uint64(i-shift<<precision+1)<<shift - 1)
}

func (h *histogram) count() (total uint64) {
	for i := range h.buckets {
		total += h.buckets[i].Load()
	}
	return total
}

// quantile returns a duration that the share q of the counts does not exceed. It
// errs on the long side, and is 0 if there are none.
func (h *histogram) quantile(q float64) time.Duration {
	rank, seen := uint64(math.Ceil(q*float64(h.count()))), uint64(0)
	for i := range h.buckets {
		if seen += h.buckets[i].Load(); seen >= rank {
			return highest(i)
		}
	}
	return 0
}
