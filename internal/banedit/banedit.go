// Package banedit changes one ban on behalf of a person, for the console and the CLI.
// It finds what that person should know first: the ban that a new one would replace,
// and the bans that go on shutting clients out when one is lifted.
package banedit

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/iprange"
	"github.com/soe-router/soe/internal/names"
)

// A Target is what a ban shuts out: an app, an endpoint or a range of addresses.
type Target struct {
	app    string
	prefix netip.Prefix
}

// ParseTarget takes the App and the CIDR of a ban, one of which must be empty.
func ParseTarget(app, cidr string) (target Target, err error) {
	switch {
	case (app == "") == (cidr == ""):
		err = errors.New("a ban needs either an app or a CIDR")
	case app != "":
		target.app, err = app, names.CheckAddress(app)
	default:
		target.prefix, err = iprange.Parse(cidr)
	}
	if err != nil {
		return Target{}, client.Errorf(client.ErrBadRequest, "%w", err)
	}
	return target, nil
}

// targetOf takes a ban that the cluster has listed, and so has checked.
func targetOf(ban admin.Ban) Target {
	prefix, _ := netip.ParsePrefix(ban.CIDR) // an app's ban has none
	return Target{ban.App, prefix}
}

// Find returns the ban of exactly this target, or nil.
func (t Target) Find(bans []admin.Ban) *admin.Ban {
	if i := slices.IndexFunc(bans, func(ban admin.Ban) bool { return targetOf(ban) == t }); i >= 0 {
		return &bans[i]
	}
	return nil
}

// overlaps reports whether one of the two targets is a part of the other.
func (t Target) overlaps(other Target) bool {
	if t.app == "" || other.app == "" {
		return t.prefix.Overlaps(other.prefix)
	}
	_, app := names.SplitAddress(t.app)
	_, otherApp := names.SplitAddress(other.app)
	return t.app == otherApp || other.app == app
}

// Others returns the other bans that shut out some of the target's clients. Only a
// connection ties an app to an address, so between those two kinds it goes by the last
// connections that closed under this leader. unsure counts the rest of the other kind.
func (t Target) Others(ctx context.Context, cluster *admin.Client, bans []admin.Ban) (others []admin.Ban, unsure int, err error) {
	query := admin.SessionQuery{App: t.app, Closed: true}
	if t.app == "" {
		query.CIDR = t.prefix.String()
	}
	closed, err := cluster.Sessions(ctx, query)
	if err != nil {
		return nil, 0, err
	}
	seen := coveringTargets(closed)
	for _, ban := range bans {
		other := targetOf(ban)
		otherKind := (t.app == "") != (other.app == "")
		switch {
		case other == t:
		case t.overlaps(other), otherKind && seen[other]:
			others = append(others, ban)
		case otherKind:
			unsure++
		}
	}
	return others, unsure, nil
}

// coveringTargets returns every target whose ban would shut out one of the sessions.
func coveringTargets(sessions []admin.Session) map[Target]bool {
	targets := map[Target]bool{}
	for _, s := range sessions {
		targets[Target{app: s.App}], targets[Target{app: names.JoinAddress(s.Endpoint, s.App)}] = true, true
		address, _ := netip.ParseAddrPort(s.Address) // the zero value has no bits, and is in no range
		ip := address.Addr().Unmap()
		for bits := range ip.BitLen() + 1 {
			targets[Target{prefix: netip.PrefixFrom(ip, bits).Masked()}] = true
		}
	}
	return targets
}

// Swap replaces the ban old with next, and fails with a conflict if another admin has changed
// it meanwhile. A nil old adds a ban, and a nil next lifts one. A cluster that is not yet
// wholly upgraded cannot check for the conflict, so there Swap makes the change unchecked.
func Swap(ctx context.Context, cluster *admin.Client, old, next *admin.Ban) error {
	switch err := cluster.SwapBan(ctx, old, next); {
	case !errors.Is(err, client.ErrUnsupported):
		return err
	case next == nil:
		return cluster.ChangeBans(ctx, nil, []admin.Ban{*old})
	default:
		return cluster.ChangeBans(ctx, []admin.Ban{*next}, nil)
	}
}

// Describe returns a clause such as `shop is banned until the ban is lifted, for the reason "spam"`.
func Describe(ban admin.Ban) string {
	end := "the ban is lifted"
	if !ban.Expires.IsZero() {
		end = ban.Expires.UTC().Format(time.RFC3339)
	}
	text := cmp.Or(ban.App, ban.CIDR) + " is banned until " + end
	if ban.Reason != "" {
		text += ", for the reason " + excerpt.Quote(ban.Reason)
	}
	return text
}
