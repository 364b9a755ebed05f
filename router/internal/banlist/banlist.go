// Package banlist matches clients against the replicated bans.
package banlist

import (
	"net/netip"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
)

// A List indexes bans, so that the cost of a match does not grow with their
// number. It never changes.
type List struct {
	all      []fsm.Ban
	byApp    map[string]*fsm.Ban
	byPrefix map[netip.Prefix]*fsm.Ban
	// lengths has each distinct length in byPrefix. A match tries them all.
	lengths []int
}

// New indexes bans that are normalized, as the state's are. It keeps the slice.
func New(bans []fsm.Ban) *List {
	l := &List{all: bans, byApp: make(map[string]*fsm.Ban), byPrefix: make(map[netip.Prefix]*fsm.Ban)}
	for i := range bans {
		ban := &bans[i]
		if ban.App != "" {
			l.byApp[ban.App] = ban
			continue
		}
		l.byPrefix[ban.CIDR] = ban
		if !slices.Contains(l.lengths, ban.CIDR.Bits()) {
			l.lengths = append(l.lengths, ban.CIDR.Bits())
		}
	}
	return l
}

// Indexes reports whether l was made from this very slice. The state replaces its
// slice at every change, so that tells whether l is up to date.
func (l *List) Indexes(bans []fsm.Ban) bool {
	return len(l.all) == len(bans) && (len(bans) == 0 || &l.all[0] == &bans[0])
}

// Match returns a ban that shuts out the client or its address ("host:port"), or nil.
// The client is an app or "NAME@APP", which a ban of its app covers too. No ban
// applies to the console, or it could not be lifted.
func (l *List) Match(client, address string, now time.Time) *fsm.Ban {
	if client == names.ConsoleApp || len(l.all) == 0 {
		return nil
	}
	_, app := names.SplitAddress(client)
	for _, target := range []string{app, client} {
		if ban := l.byApp[target]; InForce(ban, now) {
			return ban
		}
	}
	ip := IP(address)
	for _, length := range l.lengths {
		if prefix, err := ip.Prefix(length); err == nil && InForce(l.byPrefix[prefix], now) {
			return l.byPrefix[prefix]
		}
	}
	return nil
}

// IP returns the IP of "host:port" as bans see it. If the host is not an IP address,
// that is the zero value, which is in no range.
func IP(address string) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr().Unmap().WithZone("")
}

// InForce reports whether there is a ban, and it has not expired.
func InForce(ban *fsm.Ban, now time.Time) bool {
	return ban != nil && (ban.Expires.IsZero() || now.Before(ban.Expires))
}

// Message tells a client why it is shut out. ban is nil if it has been lifted since.
func Message(ban *fsm.Ban) string {
	if ban == nil {
		return "the client was banned"
	}
	message := "this address is banned"
	if endpoint, _ := names.SplitAddress(ban.App); endpoint != "" {
		message = "endpoint " + ban.App + " is banned"
	} else if ban.App != "" {
		message = "app " + ban.App + " is banned"
	}
	if !ban.Expires.IsZero() {
		message += " until " + ban.Expires.UTC().Format(time.RFC3339)
	}
	if ban.Reason != "" {
		message += ": " + ban.Reason
	}
	return message
}
