package admin

import (
	"cmp"
	"net/netip"
	"strings"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/iprange"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/banlist"
	"github.com/soe-router/soe/router/internal/body"
)

// putBans answers with the list, or with a page of it. With nothing to add or remove
// it only reads. The sessions under a new ban are ended before the admin gets the answer.
func (r *request) putBans(q adminapi.PutBans) (any, error) {
	if _, err := pageSize(q.Limit); err != nil {
		return nil, err
	}
	if len(q.Add)+len(q.Remove) == 0 {
		state, err := r.verifiedState()
		if err != nil {
			return nil, err
		}
		list := r.listBans(state.Bans(), q)
		if q.Limit == 0 && list.Cursor != "" {
			return nil, wire.Errorf(wire.CodeTooLarge, "the bans do not fit in one frame; read them in pages, as a newer client does")
		}
		return list, nil
	}
	if q.Expect != nil && r.Leader.State().Level() < fsm.Level1 {
		// A client would wait out unavailable, and a ban cannot wait for an upgrade.
		return nil, wire.Errorf(wire.CodeUnsupported, "expect works once every node of the cluster has been upgraded")
	}
	add, addErr := parseBans(q.Add)
	remove, removeErr := parseBans(q.Remove)
	expect, expectErr := parseBans(q.Expect)
	if err := cmp.Or(addErr, removeErr, expectErr); err != nil {
		return nil, err
	}
	result, err := r.commitAudited(fsm.Command{PutBans: &fsm.PutBans{Add: add, Remove: remove, Expect: expect}})
	if err != nil {
		return nil, err
	}
	r.Leader.EnforceAccess()
	return r.listBans(result.Bans, q), nil
}

// listBans returns the bans that q asks for, as far as they fit.
func (r *request) listBans(bans []fsm.Ban, q adminapi.PutBans) (list adminapi.Bans) {
	r.RunListing(func() {
		rest := describeBans(bans, q.Cursor)
		if q.Limit > 0 {
			list.Bans = body.Fit(rest[:min(q.Limit, len(rest))], r.client.Room.Page)
		} else {
			list.Bans = fitAllBans(rest, r.client.Room)
		}
		if n := len(list.Bans); n < len(rest) {
			list.Cursor = targetOf(list.Bans[n-1])
		}
	})
	return list
}

// fitAllBans serves a client that reads no pages. It shortens the reasons until all
// bans fit, and leaves out the last bans only if that is not enough.
func fitAllBans(bans []adminapi.Ban, room body.Room) []adminapi.Ban {
	const cutMark = "…"
	for _, length := range []int{512, 256, 128, 64, 32, 0} {
		if body.AllFit(bans, room) {
			return bans
		}
		for i, ban := range bans {
			if len(ban.Reason) > length+len(cutMark) {
				bans[i].Reason = strings.ToValidUTF8(ban.Reason[:length], "") + cutMark
			}
		}
	}
	return body.Fit(bans, room.Record())
}

// describeBans returns the bans whose targets follow after. It leaves out those that
// have expired, which the state drops only at the next change.
func describeBans(bans []fsm.Ban, after string) []adminapi.Ban {
	list, now := []adminapi.Ban{}, time.Now()
	for _, ban := range bans {
		entry := adminapi.Ban{App: ban.App, Reason: ban.Reason, Expires: ban.Expires}
		if ban.CIDR.IsValid() {
			entry.CIDR = ban.CIDR.String()
		}
		if targetOf(entry) > after && banlist.InForce(&ban, now) {
			list = append(list, entry)
		}
	}
	return list
}

// targetOf returns what the state sorts its bans by.
func targetOf(ban adminapi.Ban) string { return cmp.Or(ban.App, ban.CIDR) }

// parseBans keeps nil apart from an empty list.
func parseBans(entries []adminapi.Ban) ([]fsm.Ban, error) {
	if entries == nil {
		return nil, nil
	}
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

// parseCIDR is iprange.Parse with an error that is ready for the client.
func parseCIDR(text string) (netip.Prefix, error) {
	prefix, err := iprange.Parse(text)
	if err != nil {
		return prefix, wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	return prefix, nil
}
