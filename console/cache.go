package console

import (
	"context"
	"sync"
	"time"
)

// A value lasts ttlFactor times as long as it took to fetch, within these bounds.
// So watching a large cluster takes only a small share of its leader's time.
const (
	ttlFactor = 10
	minTTL    = 500 * time.Millisecond
	maxTTL    = 5 * time.Second
)

// A cache shares one costly read among all who have a page open.
type cache[T any] struct {
	mu       sync.Mutex // guards all fields; it is not held during a fetch
	value    T
	expires  time.Time
	fetching chan struct{} // closed when the fetch under way ends
	// generation counts invalidations. A fetch that overlaps one may have missed
	// the change, so its value is not kept.
	generation int
}

// get returns the cached value, or else calls fetch. Only one fetch runs at a
// time, and other callers wait for it. The caller must not change the value.
func (c *cache[T]) get(ctx context.Context, fetch func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.fetching != nil && ctx.Err() == nil {
		done := c.fetching
		c.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	began := time.Now()
	if began.Before(c.expires) {
		return c.value, nil
	}
	if ctx.Err() != nil {
		var zero T
		return zero, errNoLeader
	}
	generation := c.generation
	c.fetching = make(chan struct{})
	c.mu.Unlock()
	value, err := fetch()
	c.mu.Lock()
	close(c.fetching)
	c.fetching = nil
	if err == nil && generation == c.generation {
		c.value, c.expires = value, time.Now().Add(min(max(ttlFactor*time.Since(began), minTTL), maxTTL))
	}
	return value, err
}

// invalidate makes the next get see a change that has just been made.
func (c *cache[T]) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expires = time.Time{}
	c.generation++
}
