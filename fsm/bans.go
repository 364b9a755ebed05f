package fsm

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/internal/iprange"
	"github.com/soe-router/soe/internal/names"
)

// Normalize returns the ban as the state would keep it, with its CIDR masked
// and not IPv4-mapped. Its error is an *Error.
func (b Ban) Normalize() (Ban, error) {
	if (b.App != "") == b.CIDR.IsValid() {
		return b, refuse(CodeBadRequest, "a ban needs either an app or a CIDR")
	}
	if b.App != "" {
		if err := badRequest(names.CheckAddress(b.App)); err != nil {
			return b, err
		}
	}
	b.CIDR = iprange.Normalize(b.CIDR)
	b.Expires = b.Expires.UTC()
	return b, cmp.Or(checkLength("the ban's reason", b.Reason, maxReason), checkTime("the ban's expiry", b.Expires))
}

// target is the ban's identity. An address has no slash, so none is a CIDR.
func (b Ban) target() string {
	if b.App != "" {
		return b.App
	}
	return b.CIDR.String()
}

func (b Ban) expired(now time.Time) bool { return !b.Expires.IsZero() && !b.Expires.After(now) }

// describeExpiry says for the audit record how long the ban lasts.
func (b Ban) describeExpiry() string {
	if b.Expires.IsZero() {
		return "permanent"
	}
	return "until " + b.Expires.UTC().Format(time.RFC3339)
}

// putBans works out the new list, and then replaces the old one with it.
func (t *transaction) putBans(c *PutBans) error {
	now := t.command.At
	old := make(map[string]Ban, len(t.bans))
	for _, ban := range t.bans {
		old[ban.target()] = ban
	}
	if err := t.checkExpectedBans(c, old); err != nil {
		return err
	}
	bans := maps.Clone(old)
	for _, ban := range c.Remove {
		ban, err := ban.Normalize()
		if err != nil {
			return err
		}
		delete(bans, ban.target())
	}
	for _, ban := range c.Add {
		ban, err := ban.Normalize()
		switch {
		case err != nil:
			return err
		case ban.App == names.ConsoleApp:
			return refuse(CodeBadRequest, "app %q is built in and cannot be banned", names.ConsoleApp)
		case strings.Contains(ban.App, "@") && t.Level() < Level1:
			return errNoEndpoints()
		case ban.expired(now):
			return refuse(CodeBadRequest, "the ban of %s expires at %s, which is in the past", ban.target(), ban.Expires.Format(time.RFC3339))
		}
		bans[ban.target()] = ban
	}
	maps.DeleteFunc(bans, func(_ string, ban Ban) bool { return ban.expired(now) })
	if len(bans) > maxBans {
		return refuse(CodeLimit, "that would make %d bans; the limit is %d", len(bans), maxBans)
	}

	// The hash and the audit record take only what differs between the two lists.
	var list, added, lifted []Ban
	for _, ban := range t.bans {
		kept, ok := bans[ban.target()]
		if kept != ban {
			t.sum.toggle(ban)
			t.change.BansChanged = true
		}
		if !ok && !ban.expired(now) {
			lifted = append(lifted, ban)
		}
	}
	for _, target := range slices.Sorted(maps.Keys(bans)) {
		ban := bans[target]
		list = append(list, ban)
		if old[target] != ban {
			t.sum.toggle(ban)
			t.change.BansChanged = true
			added = append(added, ban)
		}
	}
	t.recordBans("ban.remove", lifted, func(ban Ban) string { return "was " + ban.describeExpiry() })
	t.recordBans("ban.add", added, func(ban Ban) string {
		if replaced, ok := old[ban.target()]; ok && !replaced.expired(now) {
			return ban.describeExpiry() + formerly(replaced.describeExpiry())
		}
		return ban.describeExpiry()
	})
	t.bans, t.result.Bans = list, list
	return nil
}

// recordBans writes the audit entries for bans that were added or lifted. At Level0 they
// have only the reason.
func (t *transaction) recordBans(action string, bans []Ban, detail func(Ban) string) {
	var changes []auditedChange
	for _, ban := range bans {
		change := auditedChange{action: action, target: ban.target(), reason: ban.Reason}
		if t.Level() >= Level1 {
			change.detail = detail(ban)
		}
		changes = append(changes, change)
	}
	t.recordChanges(action, "bans", changes)
}
