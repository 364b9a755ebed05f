package admin

import (
	"net/netip"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/banlist"
)

// putBans answers with the whole list. With nothing to add or remove it only
// reads. The sessions under a new ban are ended before the admin gets the answer.
func (r *request) putBans(q adminapi.PutBans) (any, error) {
	if len(q.Add)+len(q.Remove) == 0 {
		state, err := r.verifiedState()
		if err != nil {
			return nil, err
		}
		return describeBans(state.Bans()), nil
	}
	add, err := parseBans(q.Add)
	if err != nil {
		return nil, err
	}
	remove, err := parseBans(q.Remove)
	if err != nil {
		return nil, err
	}
	result, err := r.commitAudited(fsm.Command{PutBans: &fsm.PutBans{Add: add, Remove: remove}})
	if err != nil {
		return nil, err
	}
	r.Leader.EnforceAccess()
	return describeBans(result.Bans), nil
}

// describeBans leaves out those that have expired, which the state drops only
// at the next change.
func describeBans(bans []fsm.Ban) adminapi.Bans {
	list, now := adminapi.Bans{Bans: []adminapi.Ban{}}, time.Now()
	for _, ban := range bans {
		if !banlist.InForce(&ban, now) {
			continue
		}
		entry := adminapi.Ban{App: ban.App, Reason: ban.Reason, Expires: ban.Expires}
		if ban.CIDR.IsValid() {
			entry.CIDR = ban.CIDR.String()
		}
		list.Bans = append(list.Bans, entry)
	}
	return list
}

func parseBans(entries []adminapi.Ban) ([]fsm.Ban, error) {
	bans := make([]fsm.Ban, len(entries))
	for i, entry := range entries {
		bans[i] = fsm.Ban{App: entry.App, Reason: entry.Reason, Expires: entry.Expires}
		if entry.CIDR == "" {
			continue
		}
		prefix, err := parseCIDR(entry.CIDR)
		if err != nil {
			return nil, err
		}
		bans[i].CIDR = prefix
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
		return prefix, wire.Errorf(wire.CodeBadRequest, "%s is neither an IP address nor a range such as 203.0.113.0/24", excerpt.Quote(text))
	}
	return prefix, nil
}
