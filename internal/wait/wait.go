// Package wait has the pauses that retry loops share.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d. It returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// A Backoff gives the delays between attempts. The first is Min, and each later
// one is twice as long, up to Max. It is not safe for concurrent use.
type Backoff struct {
	Min, Max time.Duration

	last time.Duration // 0 before the first delay
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return b.last
}

// Reset makes the next delay Min again. Call it after a success.
func (b *Backoff) Reset() { b.last = 0 }
