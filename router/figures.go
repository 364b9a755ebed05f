package router

import (
	"maps"
	"sync"

	"github.com/soe-router/soe/internal/adminapi"
)

// Figures are what a router has counted since it started.
type Figures struct {
	// Total covers every term that this node has led, and Apps only the present one.
	Total adminapi.Stats
	Apps  []adminapi.AppStats
	// Logins are by "started", "resumed" or the refusal's code. Closes are by reason.
	Logins, Closes map[string]uint64
	Connections    int
	MemoryShort    bool
}

type counters struct {
	mu             sync.Mutex
	logins, closes map[string]uint64

	// terms keeps a term from being counted twice, or not at all, as it ends.
	terms   sync.Mutex
	current *term
	past    adminapi.Stats
}

// Figures returns the router's figures now.
func (r *Router) Figures() Figures {
	f := Figures{Connections: r.Connections(), MemoryShort: r.pressure.Load()}
	c := &r.counters
	c.terms.Lock()
	if c.current != nil {
		f.Apps, f.Total = c.current.core.AllStats()
	}
	f.Total.Add(c.past)
	c.terms.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	f.Logins, f.Closes = maps.Clone(c.logins), maps.Clone(c.closes)
	return f
}

func (c *counters) login(outcome string) { c.count(&c.logins, outcome) }
func (c *counters) closed(reason string) { c.count(&c.closes, reason) }

func (c *counters) count(m *map[string]uint64, key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if *m == nil {
		*m = make(map[string]uint64)
	}
	(*m)[key]++
}

// follow counts next, which may be nil, and keeps the counts of the term before it.
func (c *counters) follow(next *term) {
	c.terms.Lock()
	defer c.terms.Unlock()
	if c.current != nil && c.current != next {
		_, total := c.current.core.AllStats()
		total.Online, total.Queued, total.InFlight = 0, 0, 0
		c.past.Add(total)
	}
	c.current = next
}
