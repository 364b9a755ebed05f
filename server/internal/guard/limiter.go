package guard

import (
	"cmp"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/plural"
	"github.com/soe-router/soe/internal/wire"
)

// Limits bound what addresses may do. A zero field has its default.
type Limits struct {
	// Connections bounds all connections together. Whatever it says, a few
	// hundred file descriptors are kept for Raft and the other ports.
	Connections int
	// ConnectionsPerAddress bounds the connections of each address.
	ConnectionsPerAddress int
	// FailedLogins bounds the wrong keys that an address may try in a minute for
	// one app. For all apps together it may try allAppsFactor times as many.
	FailedLogins int
}

// DefaultLimits returns what the zero fields of a Limits stand for.
func DefaultLimits() Limits {
	return Limits{Connections: 100_000, ConnectionsPerAddress: 30_000, FailedLogins: 60}
}

// reservedFiles is how many file descriptors connections may never take, unless
// that is more than a quarter of the process's limit.
const reservedFiles = 512

// A Limiter counts connections and failed logins by address. An IPv6 address
// counts as its /64, since one host can have all of that.
type Limiter struct {
	limits  Limits
	refused atomic.Uint64

	mu        sync.Mutex           // guards the fields below
	total     int                  // open connections
	byAddress map[netip.Prefix]int // open connections; no entry is 0
	// failures has a token bucket for each recent source of wrong keys. A wrong
	// key takes a token, and logins are refused while the bucket is empty.
	failures map[loginSource]*rate.Limiter
}

// NewLimiter returns a limiter that has counted nothing yet.
func NewLimiter(limits Limits) *Limiter {
	defaults, files := DefaultLimits(), fileLimit()
	limits.Connections = min(cmp.Or(limits.Connections, defaults.Connections), files-min(reservedFiles, files/4))
	limits.ConnectionsPerAddress = cmp.Or(limits.ConnectionsPerAddress, defaults.ConnectionsPerAddress)
	limits.FailedLogins = cmp.Or(limits.FailedLogins, defaults.FailedLogins)
	return &Limiter{limits: limits, byAddress: make(map[netip.Prefix]int), failures: make(map[loginSource]*rate.Limiter)}
}

// prefixOf returns the range that an address is counted under. That is the zero
// Prefix for an address that is not an IP address and a port.
func prefixOf(address string) netip.Prefix {
	parsed, _ := netip.ParseAddrPort(address)
	ip, bits := parsed.Addr().Unmap(), 64
	if ip.Is4() {
		bits = 32
	}
	prefix, _ := ip.Prefix(bits)
	return prefix
}

// Acquire counts a connection from the address until release is called, which is
// safe to do more than once. An address that is not IP counts only toward the
// total. The error is a *wire.Error.
func (l *Limiter) Acquire(address string) (release func(), err error) {
	from := prefixOf(address)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.total >= l.limits.Connections {
		err = wire.Errorf(wire.CodeLimit, "this node is at its limit of %s", plural.Count(l.limits.Connections, "connection"))
	} else if from.IsValid() && l.byAddress[from] >= l.limits.ConnectionsPerAddress {
		err = wire.Errorf(wire.CodeLimit, "this address is at its limit of %s", plural.Count(l.limits.ConnectionsPerAddress, "connection"))
	}
	if err != nil {
		l.refused.Add(1)
		return nil, err
	}
	l.total++
	l.byAddress[from]++
	return sync.OnceFunc(func() { l.release(from) }), nil
}

func (l *Limiter) release(from netip.Prefix) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total--
	l.byAddress[from]--
	if l.byAddress[from] == 0 {
		delete(l.byAddress, from)
	}
}

// MaxConnections returns the limit on all connections, which that on open files may have lowered.
func (l *Limiter) MaxConnections() int { return l.limits.Connections }

// Refused returns how many connections have been over a limit.
func (l *Limiter) Refused() uint64 { return l.refused.Load() }
