package router

import (
	"net/netip"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// A blacklist is the replicated bans, arranged so that a look-up does not grow
// with their number.
type blacklist struct {
	all      []fsm.Ban
	byApp    map[string]*fsm.Ban
	byPrefix map[netip.Prefix]*fsm.Ban
	lengths  []int // of the prefixes
}

func newBlacklist(bans []fsm.Ban) blacklist {
	l := blacklist{all: bans, byApp: make(map[string]*fsm.Ban), byPrefix: make(map[netip.Prefix]*fsm.Ban)}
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

// match returns a ban that shuts the client out, or nil. None shuts out the
// console, or it could not be lifted.
func (l *blacklist) match(app, address string, now time.Time) *fsm.Ban {
	if app == names.ConsoleApp || len(l.all) == 0 {
		return nil
	}
	if ban := l.byApp[app]; inForce(ban, now) {
		return ban
	}
	addr := ip(address)
	for _, length := range l.lengths {
		if prefix, err := addr.Prefix(length); err == nil && inForce(l.byPrefix[prefix], now) {
			return l.byPrefix[prefix]
		}
	}
	return nil
}

// Banned returns a *wire.Error if a ban shuts out the app or the address. Any
// node can tell, from the blacklist that it has applied.
func (r *Router) Banned(app, address string) error {
	bans, l := r.cluster.State().Snapshot().Bans(), r.blacklist.Load()
	if len(bans) == 0 {
		return nil
	}
	if l == nil || len(l.all) != len(bans) || &l.all[0] != &bans[0] {
		l = new(newBlacklist(bans))
		r.blacklist.Store(l)
	}
	if ban := l.match(app, address, time.Now()); ban != nil {
		return &wire.Error{Code: wire.CodeBanned, Message: banMessage(ban)}
	}
	return nil
}

func inForce(ban *fsm.Ban, now time.Time) bool {
	return ban != nil && (ban.Expires.IsZero() || now.Before(ban.Expires))
}

func banMessage(ban *fsm.Ban) string {
	if ban == nil {
		return "the client was banned"
	}
	message := "this address is banned"
	if ban.App != "" {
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

func (r *request) putBans(q adminapi.PutBans) (any, error) {
	var bans []fsm.Ban
	var err error
	if len(q.Add)+len(q.Remove) > 0 {
		bans, err = r.changeBans(q)
	} else if err = r.verify(); err == nil {
		r.mu.Lock()
		bans = r.bans.all
		r.mu.Unlock()
	}
	list, now := adminapi.Bans{Bans: []adminapi.Ban{}}, time.Now()
	for _, ban := range bans {
		entry := adminapi.Ban{App: ban.App, Reason: ban.Reason, Expires: ban.Expires}
		if ban.CIDR.IsValid() {
			entry.CIDR = ban.CIDR.String()
		}
		if inForce(&ban, now) {
			list.Bans = append(list.Bans, entry)
		}
	}
	return list, err
}

func (r *request) changeBans(q adminapi.PutBans) ([]fsm.Ban, error) {
	add, err := parseBans(q.Add)
	if err != nil {
		return nil, err
	}
	remove, err := parseBans(q.Remove)
	if err != nil {
		return nil, err
	}
	result, err := r.change(fsm.Command{PutBans: &fsm.PutBans{Add: add, Remove: remove}})
	if err == nil {
		r.enforce()
	}
	return result.Bans, err
}

func parseBans(entries []adminapi.Ban) ([]fsm.Ban, error) {
	bans := make([]fsm.Ban, len(entries))
	for i, entry := range entries {
		bans[i] = fsm.Ban{App: entry.App, Reason: entry.Reason, Expires: entry.Expires}
		if entry.CIDR != "" {
			var err error
			if bans[i].CIDR, err = parseCIDR(entry.CIDR); err != nil {
				return nil, err
			}
		}
	}
	return bans, nil
}

// parseCIDR also takes a bare address.
func parseCIDR(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return prefix, wire.Errorf(wire.CodeBadRequest, "%.64q is neither an IP address nor a range such as 203.0.113.0/24", text)
	}
	return prefix, nil
}
