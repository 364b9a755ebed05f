package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/names"
)

// Bans returns the list, which may still have some that have expired. It must
// not be changed.
func (s *State) Bans() []Ban {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bans
}

// Normalize returns the ban as the state would keep it, with its CIDR masked
// and not IPv4-mapped. Its error is an *Error.
func (b Ban) Normalize() (Ban, error) {
	if (b.App != "") == b.CIDR.IsValid() {
		return b, refuse(CodeBadRequest, "a ban needs either an app or a CIDR")
	}
	if b.App != "" {
		if err := badRequest(names.CheckApp(b.App)); err != nil {
			return b, err
		}
	}
	if b.CIDR = b.CIDR.Masked(); b.CIDR.Addr().Is4In6() {
		b.CIDR = netip.PrefixFrom(b.CIDR.Addr().Unmap(), b.CIDR.Bits()-96)
	}
	b.Expires = b.Expires.UTC()
	return b, cmp.Or(checkLength("the ban's reason", b.Reason, MaxReason), checkTime("the ban's expiry", b.Expires))
}

// target is the ban's identity. An app's name has no slash, so none is a CIDR.
func (b Ban) target() string {
	if b.App != "" {
		return b.App
	}
	return b.CIDR.String()
}

func (b Ban) expired(now time.Time) bool { return !b.Expires.IsZero() && !b.Expires.After(now) }

func (t *step) putBans(c *PutBans) error {
	now := t.command.At
	old := make(map[string]Ban, len(t.bans))
	for _, ban := range t.bans {
		old[ban.target()] = ban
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
		case ban.App == ConsoleName:
			return refuse(CodeBadRequest, "app %q is built in and cannot be banned", ConsoleName)
		case ban.expired(now):
			return refuse(CodeBadRequest, "the ban of %s expires at %s, which is in the past", ban.target(), ban.Expires.Format(time.RFC3339))
		}
		bans[ban.target()] = ban
	}
	maps.DeleteFunc(bans, func(_ string, ban Ban) bool { return ban.expired(now) })
	if len(bans) > MaxBans {
		return refuse(CodeLimit, "that would make %d bans; the limit is %d", len(bans), MaxBans)
	}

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
		if list = append(list, ban); old[target] != ban {
			t.sum.toggle(ban)
			t.change.BansChanged = true
			added = append(added, ban)
		}
	}
	t.recordBans("ban.remove", lifted)
	t.recordBans("ban.add", added)
	t.bans, t.result.Bans = list, list
	if t.change.BansChanged {
		t.change.Bans = list
	}
	return nil
}

func (t *step) recordBans(action string, bans []Ban) {
	if len(bans) > auditOneByOne {
		t.record(action, bans[0].target(), fmt.Sprintf("%d bans", len(bans)))
		return
	}
	for _, ban := range bans {
		t.record(action, ban.target(), ban.Reason)
	}
}
