package discovery

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// An AddressPool is what a client knows about the addresses of nodes. It keeps
// the seeds for ever, because the addresses that nodes advertise may be out of
// the client's reach, as they are behind a proxy. It is safe for concurrent use.
type AddressPool struct {
	seeds []string
	// endpoint is the client's NAME@APP if it stays at a node of its own, and otherwise empty.
	endpoint string

	// mu guards the fields below.
	mu         sync.Mutex
	advertised []string       // from the last hello
	placement  wire.Placement // from the last hello, or the GOAWAY that sent the endpoint away
	cluster    string         // the id of the cluster that advertised them
	last       string         // where the client last logged in
	// advertisedWork says that the client has reached an advertised address.
	advertisedWork bool
	// timedOut has when a direct dial of each advertised address last timed out.
	timedOut map[string]time.Time
	// failures has the last error at each address.
	failures map[string]error
}

// NewAddressPool returns a pool that knows only the seeds.
func NewAddressPool(seeds []string) *AddressPool {
	return &AddressPool{seeds: seeds, timedOut: map[string]time.Time{}, failures: map[string]error{}}
}

// unresponsiveFor is how long an address whose dial timed out is avoided.
const unresponsiveFor = 10 * time.Minute

// RecordLogin learns from the connection on which the client is about to log in.
func (p *AddressPool) RecordLogin(c *transport.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last, p.cluster, p.placement = c.Address, c.Hello.Cluster, c.Hello.Placement
	p.advertised = append([]string{c.Hello.Leader}, c.Hello.Nodes...)
	p.advertisedWork = p.advertisedWork || slices.Contains(p.advertised, c.Address)
	maps.DeleteFunc(p.failures, func(address string, _ error) bool { return !p.isSeed(address) })
	delete(p.timedOut, c.Address)
}

// RecordFailure keeps the error at an address for Failures.
func (p *AddressPool) RecordFailure(address string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures[address] = err
}

// Failures says what last happened at each address, as text and as errors.
func (p *AddressPool) Failures() (summary string, causes []error) {
	addresses := p.ranked(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	var lines []string
	for _, address := range addresses {
		err := p.failures[address]
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			err = op.Err // the whole error would repeat the address
		}
		if err != nil {
			causes = append(causes, err)
			lines = append(lines, fmt.Sprintf("%s: %v", address, err))
		} else if p.isSeed(address) {
			lines = append(lines, address+": no answer")
		}
	}
	return strings.Join(lines, "; "), causes
}

// ranked returns the addresses to try, the most promising first. That is an endpoint's
// home, or else the last one used, unless avoidLast is set.
func (p *AddressPool) ranked(avoidLast bool) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []string
	for _, address := range slices.Concat([]string{p.last}, p.seeds, p.advertised) {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	p.sortByScore(all)
	rank := func(address string) int {
		switch {
		case p.isUnresponsive(address):
			return 3
		case !p.advertisedWork && !p.isSeed(address):
			return 2
		case avoidLast && address == p.last:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(all, func(x, y string) int { return rank(x) - rank(y) })
	return all
}

func (p *AddressPool) isSeed(address string) bool { return slices.Contains(p.seeds, address) }

// likelyReachable reports whether the address is in the pool, and likely to work.
func (p *AddressPool) likelyReachable(address string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.isUnresponsive(address) && (p.isSeed(address) || p.advertisedWork && slices.Contains(p.advertised, address))
}

// isUnresponsive reports whether a dial of the address timed out lately. The caller holds mu.
func (p *AddressPool) isUnresponsive(address string) bool {
	at, ok := p.timedOut[address]
	return ok && time.Since(at) < unresponsiveFor
}

// recordTimeout notes that a direct dial of an advertised address got no answer.
func (p *AddressPool) recordTimeout(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.timedOut, func(old string, _ time.Time) bool { return !p.isUnresponsive(old) })
	p.timedOut[address] = time.Now()
}

// trusts reports whether c leads to the client's cluster. Only a seed may lead
// to a new cluster id: an advertised address may belong to someone else on the
// client's network.
func (p *AddressPool) trusts(c *transport.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isSeed(c.Address) || c.Hello.Cluster == p.cluster
}

// directTimeout returns how long a client with a relayed connection should wait
// for one to the target, which its hello advertises, or 0 if that is not worth a try.
func (p *AddressPool) directTimeout(relayed *transport.Conn, target string, t timing) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if target == "" || target == relayed.Address || p.isUnresponsive(target) {
		return 0
	}
	if p.advertisedWork || p.isSeed(target) || slices.Contains(relayed.Hello.Nodes, relayed.Address) {
		return t.directLikely + 3*relayed.RTT
	}
	// The client seems to be behind a proxy. If one advertised address is out of
	// its reach, the others most likely are too.
	for address := range p.timedOut {
		if p.isUnresponsive(address) {
			return 0
		}
	}
	return t.directUnknown + 3*relayed.RTT
}
