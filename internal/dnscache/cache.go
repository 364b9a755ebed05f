// Package dnscache lets nodes and clients reconnect while DNS is slow or down.
//
// A [Cache] remembers the last answer for each host name. [Dial] connects to those
// addresses at once and looks the name up at the same time, so the resolver delays
// only the first dial of a name, and still has the last word. [Cache.Track] looks
// up in advance the names that a failover will need.
//
// A remembered address may have passed to another server. So the caller's
// handshake must either recognise the server, or ask [Route.Confirm].
package dnscache

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// lookupTimeout leaves a resolver time to give up on one name server and ask the next.
	lookupTimeout = 15 * time.Second
	// Track looks a name up again once minRefresh has passed. Without a call of
	// Track, that happens after about maxRefresh.
	minRefresh = 10 * time.Second
	maxRefresh = 5 * time.Minute
	// maxTracked bounds the tracked names. A Cache holds at most twice as many.
	maxTracked = 128
)

// Network is how a Cache reaches the outside.
type Network struct {
	// Lookup returns a host's addresses, as net.Resolver's LookupIPAddr does. If it
	// is nil, nothing is looked up or remembered, and Dial is given the names.
	Lookup func(ctx context.Context, host string) ([]net.IPAddr, error)
	// Dial opens a TCP connection.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// A Cache holds the last known addresses of host names. It is safe for concurrent use.
type Cache struct {
	network Network
	// ctx ends at Close, and with it every lookup.
	ctx    context.Context
	cancel context.CancelFunc

	// mu guards the fields below, and the entries.
	mu      sync.Mutex
	entries map[string]*entry // by host name
	tracked []string
	// timer refreshes the tracked names. It is nil while there are none.
	timer *time.Timer
}

// An entry is what is known of one host name.
type entry struct {
	// ips is the last answer. No failure erases it, since a resolver that has
	// lost its records says that the name does not exist.
	ips    []string
	newest *lookup
	// notFound is set if the last lookup that finished said that there is no such name.
	notFound bool
}

// A lookup is one question to the resolver. It outlives the dials that share it,
// so even an answer that comes too late for them serves the next.
type lookup struct {
	began time.Time
	// done is closed once ips or err is set.
	done chan struct{}
	ips  []string
	err  error
}

// New returns an empty Cache. The caller must close it.
func New(network Network) *Cache {
	c := &Cache{network: network, entries: map[string]*entry{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Close cancels the lookups under way, and stops refreshing.
func (c *Cache) Close() {
	c.cancel()
	c.Track(nil)
}

// Track keeps the hosts of these addresses known, in place of those of the last
// call. It does not wait for the lookups.
func (c *Cache) Track(addresses []string) {
	var hosts []string
	for _, address := range addresses {
		host, _, isName := c.split(address)
		if isName && len(hosts) < maxTracked && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tracked = hosts
	c.refresh()
}

// NotFound reports whether the resolver last said that an address's host does not
// exist. The error of a Dial does not tell, since that tries the last known addresses.
func (c *Cache) NotFound(address string) bool {
	host, _, _ := c.split(address)
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[host]
	return e != nil && e.notFound
}

// split returns the parts of an address, and whether its host is to be looked up.
func (c *Cache) split(address string) (host, port string, isName bool) {
	host, port, _ = net.SplitHostPort(address)
	_, notIP := netip.ParseAddr(host)
	return host, port, host != "" && notIP != nil && c.network.Lookup != nil
}

// refresh looks up the tracked names that are due, and sets the timer. The caller holds mu.
func (c *Cache) refresh() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
	if len(c.tracked) == 0 || c.ctx.Err() != nil {
		return
	}
	for _, host := range c.tracked {
		if e := c.entries[host]; e == nil || time.Since(e.newest.began) >= minRefresh {
			c.startLookup(host)
		}
	}
	// The jitter spreads the lookups of clients that logged in together.
	c.timer = time.AfterFunc(maxRefresh-rand.N(maxRefresh/2), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.refresh()
	})
}

// resolve returns a host's last known addresses, if any, and the lookup that will
// give its current ones.
func (c *Cache) resolve(host string) (known []string, current *lookup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.startLookup(host)
	known = e.ips
	// While no new answer comes, the addresses take turns at being first. Otherwise
	// a frozen server, which still takes connections, would get every dial.
	if len(known) > 1 {
		e.ips = slices.Concat(known[1:], known[:1])
	}
	return known, e.newest
}

// startLookup asks the resolver for a host, unless a lookup is under way. The caller holds mu.
func (c *Cache) startLookup(host string) *entry {
	e := c.entries[host]
	if e == nil {
		if len(c.entries) >= 2*maxTracked {
			maps.DeleteFunc(c.entries, func(other string, _ *entry) bool { return !slices.Contains(c.tracked, other) })
		}
		e = &entry{}
		c.entries[host] = e
	}
	if e.newest == nil || e.newest.finished() {
		e.newest = &lookup{began: time.Now(), done: make(chan struct{})}
		go c.runLookup(host, e, e.newest)
	}
	return e
}

func (c *Cache) runLookup(host string, e *entry, l *lookup) {
	ctx, cancel := context.WithTimeout(c.ctx, lookupTimeout)
	defer cancel()
	found, err := c.network.Lookup(ctx, host)
	if err == nil && len(found) == 0 {
		err = &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(l.done)
	failure, failed := errors.AsType[*net.DNSError](err)
	e.notFound = failed && failure.IsNotFound
	if err != nil {
		l.err = err
		return
	}
	for _, ip := range found {
		l.ips = append(l.ips, ip.String())
	}
	e.ips = l.ips
}

func (l *lookup) finished() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// wait returns true once the lookup has finished, or false if ctx ends first.
func (l *lookup) wait(ctx context.Context) bool {
	select {
	case <-l.done:
	case <-ctx.Done():
	}
	return l.finished()
}

// contradicts reports whether the lookup has given other addresses than these.
func (l *lookup) contradicts(ips []string) bool {
	return l.finished() && l.err == nil && !slices.Equal(slices.Sorted(slices.Values(l.ips)), slices.Sorted(slices.Values(ips)))
}
