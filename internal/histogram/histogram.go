// Package histogram counts durations in buckets that grow with the duration, so
// that the relative error is the same for short and long ones.
//
// It is not a library's histogram because the buckets of Coarse are part of the
// protocol, and because a load generator must record without a lock.
package histogram

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// A Scale places the buckets. Each doubling of the duration is cut into
// 1<<precision buckets of equal width, none narrower than unit.
type Scale struct {
	unit      time.Duration
	precision int
	merged    int // how many of the buckets after the first are counted with it
	buckets   int
}

// CoarseBuckets is the number of buckets in Coarse.
const CoarseBuckets = 57

// Coarse is the scale of the router's statistics. Its buckets end at 16, 24, 32,
// 48, 64 µs and so on, up to more than an hour.
var Coarse = Scale{unit: 8 * time.Microsecond, precision: 1, merged: 1, buckets: CoarseBuckets}

// fineBuckets cover every time.Duration.
const fineBuckets = (64 - 7) << 7

var fine = Scale{unit: time.Nanosecond, precision: 7, buckets: fineBuckets}

// Bucket returns the bucket that counts d. The last one counts all that is longer.
func (s Scale) Bucket(d time.Duration) int {
	units := uint64(max(d, 0) / s.unit)
	dropped := max(bits.Len64(units)-1-s.precision, 0) // low bits that do not matter
	i := dropped<<s.precision + int(units>>dropped) - s.merged
	return min(max(i, 0), s.buckets-1)
}

// Bound returns the duration at which bucket i ends and the next begins.
func (s Scale) Bound(i int) time.Duration { return s.longest(i) + 1 }

// longest returns the longest duration that bucket i counts.
func (s Scale) longest(i int) time.Duration {
	i += s.merged
	dropped := max(i>>s.precision-1, 0)
	units := uint64(i-dropped<<s.precision+1) << dropped
	return time.Duration(units*uint64(s.unit) - 1)
}

// Quantile estimates the duration that the share q of the counts is below, as if
// each bucket's counts were spread evenly over it. It returns false if there are none.
func (s Scale) Quantile(counts []uint64, q float64) (time.Duration, bool) {
	i, share, ok := find(counts, q)
	if !ok {
		return 0, false
	}
	var low time.Duration
	if i > 0 {
		low = s.Bound(i - 1)
	}
	return low + time.Duration(float64(s.Bound(i)-low)*share), true
}

// find returns the bucket that holds the quantile q, and the share of that
// bucket's counts that lies below the quantile.
func find(counts []uint64, q float64) (bucket int, share float64, ok bool) {
	rank := q * float64(sum(counts))
	for i, n := range counts {
		if n > 0 && rank <= float64(n) {
			return i, rank / float64(n), true
		}
		rank -= float64(n)
	}
	return 0, 0, false
}

func sum(counts []uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}

// A Recorder counts durations to within 1%, in fixed memory. It is safe for
// concurrent use, and its zero value is empty.
type Recorder struct {
	counts [fineBuckets]atomic.Uint64
}

// Add counts one duration.
func (r *Recorder) Add(d time.Duration) { r.counts[fine.Bucket(d)].Add(1) }

// Count returns how many durations were added.
func (r *Recorder) Count() uint64 { return sum(r.snapshot()) }

// Quantile returns a duration that the share q of the counts does not exceed. It
// errs on the long side, and is 0 if there are none.
func (r *Recorder) Quantile(q float64) time.Duration {
	i, _, ok := find(r.snapshot(), q)
	if !ok {
		return 0
	}
	return fine.longest(i)
}

func (r *Recorder) snapshot() []uint64 {
	counts := make([]uint64, fineBuckets)
	for i := range counts {
		counts[i] = r.counts[i].Load()
	}
	return counts
}
