package console

import (
	"context"
	"sync"
	"time"
)

// A cache shares one costly read among all who have a page open. A value lasts
// ten times as long as it took to fetch, from half a second to five, so that
// watching a large cluster takes a small share of its leader's time.
type cache[T any] struct {
	mu       sync.Mutex
	value    T
	until    time.Time
	fetching chan struct{} // closed when the fetch under way ends
	drops    int
}

// get returns a value that its caller must not change.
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
	if began.Before(c.until) {
		return c.value, nil
	}
	if ctx.Err() != nil {
		return *new(T), errNoLeader
	}
	drops := c.drops
	c.fetching = make(chan struct{})
	c.mu.Unlock()
	value, err := fetch()
	c.mu.Lock()
	close(c.fetching)
	c.fetching = nil
	if err == nil && drops == c.drops {
		c.value, c.until = value, time.Now().Add(min(max(10*time.Since(began), time.Second/2), 5*time.Second))
	}
	return value, err
}

// drop makes the next get see a change that has just been made.
func (c *cache[T]) drop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.until = time.Time{}
	c.drops++
}
