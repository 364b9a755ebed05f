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
	fetching *pendingFetch // the fetch under way, or nil
	// generation counts invalidations. A fetch that overlaps one may have missed
	// the change, so its value is not kept.
	generation int
}

// A pendingFetch is a fetch that other callers may wait for.
type pendingFetch struct {
	done chan struct{} // closed when it ends
	// err is its failure, unless its own caller gave up. Those who waited share it, since
	// each would otherwise wait for a lost leader in turn. The cache's mu guards it.
	err error
}

// get returns the cached value, or else calls fetch. Only one fetch runs at a
// time, and other callers wait for it. The caller must not change the value.
func (c *cache[T]) get(ctx context.Context, fetch func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var zero T
	for c.fetching != nil && ctx.Err() == nil {
		other := c.fetching
		c.mu.Unlock()
		select {
		case <-other.done:
		case <-ctx.Done():
		}
		c.mu.Lock()
		if other.err != nil {
			return zero, other.err
		}
	}
	began := time.Now()
	if began.Before(c.expires) {
		return c.value, nil
	}
	if ctx.Err() != nil {
		return zero, errNoLeader
	}
	generation := c.generation
	c.fetching = &pendingFetch{done: make(chan struct{})}
	c.mu.Unlock()
	value, err := fetch()
	c.mu.Lock()
	if ctx.Err() == nil {
		c.fetching.err = err
	}
	close(c.fetching.done)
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
