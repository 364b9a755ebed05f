// Package guard stands between a public port and what serves it. It learns a
// client's real address, holds that against limits on connections and failed
// logins, and does the TLS handshake.
package guard

import (
	"cmp"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/wire"
)

// Limits bound what addresses may do. A zero field has its default.
type Limits struct {
	// Connections bounds all connections together. Whatever it says, a few
	// hundred file descriptors are kept for Raft and the other ports.
	Connections           int
	ConnectionsPerAddress int
	// FailedLogins bounds the wrong keys that an address may try in a minute for
	// one app. For all apps together it may try twenty times as many.
	FailedLogins int
}

// DefaultLimits returns the defaults.
func DefaultLimits() Limits {
	return Limits{Connections: 100_000, ConnectionsPerAddress: 30_000, FailedLogins: 60}
}

const (
	allAppsFactor = 20
	// maxSuspects bounds the memory that failed logins take.
	maxSuspects = 100_000
	maxAppName  = 64
)

// A Guard counts connections and failed logins by address. An IPv6 address
// counts as its /64, since one host can have all of that.
type Guard struct {
	limits  Limits
	refused atomic.Uint64

	mu        sync.Mutex
	total     int
	byAddress map[netip.Prefix]int
	failures  map[suspect]*rate.Limiter
}

// A suspect is an address with an app, or with none for all apps together. One
// client with a wrong key thus does not shut out its neighbours behind a NAT.
type suspect struct {
	address netip.Prefix
	app     string
}

// New returns a guard that has seen nothing.
func New(limits Limits) *Guard {
	d := DefaultLimits()
	files := fileLimit()
	limits.Connections = min(cmp.Or(limits.Connections, d.Connections), files-min(512, files/4))
	limits.ConnectionsPerAddress = cmp.Or(limits.ConnectionsPerAddress, d.ConnectionsPerAddress)
	limits.FailedLogins = cmp.Or(limits.FailedLogins, d.FailedLogins)
	return &Guard{limits: limits, byAddress: make(map[netip.Prefix]int), failures: make(map[suspect]*rate.Limiter)}
}

// network returns the zero Prefix for an address that is not IP and port.
func network(address string) netip.Prefix {
	parsed, _ := netip.ParseAddrPort(address)
	ip, bits := parsed.Addr().Unmap(), 64
	if ip.Is4() {
		bits = 32
	}
	prefix, _ := ip.Prefix(bits)
	return prefix
}

// Enter counts a connection from the address until leave is called, which may
// be more than once. The error is a *wire.Error.
func (g *Guard) Enter(address string) (leave func(), err error) {
	from := network(address)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.total >= g.limits.Connections {
		err = wire.Errorf(wire.CodeLimit, "this node is at its limit of %d connections", g.limits.Connections)
	} else if from.IsValid() && g.byAddress[from] >= g.limits.ConnectionsPerAddress {
		err = wire.Errorf(wire.CodeLimit, "this address is at its limit of %d connections", g.limits.ConnectionsPerAddress)
	}
	if err != nil {
		g.refused.Add(1)
		return nil, err
	}
	g.total++
	g.byAddress[from]++
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.total--
		if g.byAddress[from]--; g.byAddress[from] == 0 {
			delete(g.byAddress, from)
		}
	}), nil
}

// Refused counts the connections that were over a limit.
func (g *Guard) Refused() uint64 { return g.refused.Load() }

// suspects returns none for an address that is not IP. That is the node's own
// gateway or console, which holds its clients' addresses against the limit itself.
func suspects(address, app string) []suspect {
	if from := network(address); from.IsValid() {
		return []suspect{{from, ""}, {from, fmt.Sprintf("%.*q", maxAppName, app)}}
	}
	return nil
}

// CheckLogin refuses, with a *wire.Error, a login as the app from an address
// that has failed too often. Its key must then not be looked at.
func (g *Guard) CheckLogin(address, app string) error {
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range suspects(address, app) {
		if l := g.failures[s]; l != nil && l.TokensAt(now) < 1 {
			return wire.Errorf(wire.CodeLimit, "too many logins from this address had a wrong key; wait a minute")
		}
	}
	return nil
}

// LoginFailed counts a wrong key.
func (g *Guard) LoginFailed(address, app string) {
	now := time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range suspects(address, app) {
		l := g.failures[s]
		if l == nil {
			perMinute := g.limits.FailedLogins
			if s.app == "" {
				perMinute *= allAppsFactor
			}
			g.makeRoom(now)
			l = rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)
			g.failures[s] = l
		}
		l.ReserveN(now, 1) // tries made at the same moment run into debt
	}
}

// makeRoom looks at a few suspects, which a map yields at random, and forgets
// those with nothing held against them. When the table is full it forgets any.
func (g *Guard) makeRoom(now time.Time) {
	looked := 0
	for s, l := range g.failures {
		if len(g.failures) >= maxSuspects || l.TokensAt(now) >= float64(l.Burst()) {
			delete(g.failures, s)
		}
		if looked++; looked == 4 {
			return
		}
	}
}
