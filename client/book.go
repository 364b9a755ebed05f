package client

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

// A book is what a client knows of addresses. The seeds are never forgotten:
// those that nodes advertise may be out of the client's reach.
type book struct {
	seeds []string

	mu      sync.Mutex
	learned []string
	cluster string // the one that advertised them
	last    string // where the client last logged in
	// reachable says that an advertised address has worked.
	reachable bool
	// silent has when each leader's address was last waited for in vain.
	silent map[string]time.Time
	// notes has why each address last failed.
	notes map[string]error
}

// silentFor is how long a failover skips an address that did not answer.
const silentFor = 10 * time.Minute

// order returns the addresses to try. The last one used comes first, unless it is suspect.
func (b *book) order(suspect bool) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []string
	for _, address := range slices.Concat([]string{b.last}, b.seeds, b.learned) {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	rank := func(address string) int {
		switch {
		case b.isSilent(address):
			return 3
		case !b.reachable && !b.isSeed(address):
			return 2
		case suspect && address == b.last:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(all, func(x, y string) int { return rank(x) - rank(y) })
	return all
}

func (b *book) isSeed(address string) bool { return slices.Contains(b.seeds, address) }

// inReach reports whether the address is one that the client dials, and likely to work.
func (b *book) inReach(address string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.isSilent(address) && (b.isSeed(address) || b.reachable && slices.Contains(b.learned, address))
}

func (b *book) isSilent(address string) bool {
	at, ok := b.silent[address]
	return ok && time.Since(at) < silentFor
}

// trusts reports whether l leads to the client's cluster. Only a seed can name
// another: an advertised address may mean something else on this network.
func (b *book) trusts(l *link) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.isSeed(l.address) || l.hello.Cluster == b.cluster
}

// use records the link on which the client is about to log in.
func (b *book) use(l *link) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last, b.cluster = l.address, l.hello.Cluster
	b.learned = append([]string{l.hello.Leader}, l.hello.Nodes...)
	b.reachable = b.reachable || slices.Contains(b.learned, l.address)
	maps.DeleteFunc(b.notes, func(address string, _ error) bool { return !b.isSeed(address) })
	delete(b.silent, l.address)
}

// patience returns how long a relayed link is kept waiting for the leader's own
// address, or 0 if that is not worth a try.
func (b *book) patience(l *link, p pace) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	leader := l.hello.Leader
	if leader == "" || leader == l.address || b.isSilent(leader) {
		return 0
	}
	if b.reachable || b.isSeed(leader) || slices.Contains(l.hello.Nodes, l.address) {
		return p.known + 3*l.rtt
	}
	// Behind a proxy, one address that is out of reach speaks for the others.
	for address := range b.silent {
		if b.isSilent(address) {
			return 0
		}
	}
	return p.unknown + 3*l.rtt
}

func (b *book) markSilent(address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for old := range b.silent {
		if !b.isSilent(old) {
			delete(b.silent, old)
		}
	}
	if b.silent == nil {
		b.silent = map[string]time.Time{}
	}
	b.silent[address] = time.Now()
}

func (b *book) note(address string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notes == nil {
		b.notes = map[string]error{}
	}
	b.notes[address] = err
}

// unavailable explains a Dial whose context has ended.
func (b *book) unavailable(ended error) *Error {
	addresses := b.order(false)
	b.mu.Lock()
	defer b.mu.Unlock()
	causes := []error{ended}
	var lines []string
	for _, address := range addresses {
		err := b.notes[address]
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			err = op.Err // without the address again
		}
		if err != nil {
			causes = append(causes, err)
			lines = append(lines, fmt.Sprintf("%s: %v", address, err))
		} else if b.isSeed(address) {
			lines = append(lines, address+": no answer")
		}
	}
	return &Error{
		Code:    ErrUnavailable,
		Message: "could not log in at a leader (" + strings.Join(lines, "; ") + ")",
		cause:   errors.Join(causes...),
	}
}
