package scheduler

import (
	"testing"

	"github.com/soe-router/soe/fsm"
)

func TestAPolicyAllowsOnlyWhatItLists(t *testing.T) {
	entries := []string{"mail", "billing/invoice.*", "billing/charge", "shop-*", "*-eu/ping", "shop-1/only"}
	// An endpoint's key narrows a list by the same rules.
	p, narrowed := newPolicy(entries), newPolicy([]string{"*"})
	narrowed.scope = &Scope{MayCall: entries}
	for _, test := range []struct {
		app, service   string
		covers, allows bool
	}{
		{"mail", "send", true, true},
		{"mailer", "send", false, false},
		{"billing", "invoice.get", true, true},
		{"billing", "invoice", true, false},
		{"billing", "charge", true, true},
		{"billing", "charged", true, false},
		{"shop-1", "any", true, true},
		{"shop", "any", false, false},
		{"workshop-1", "any", false, false},
		{"stock-eu", "ping", true, true},
		{"stock-eu", "reserve", true, false},
	} {
		for _, p := range []*Policy{p, narrowed} {
			if covers, allows := p.Covers(test.app), p.Allows(test.app, test.service); covers != test.covers || allows != test.allows {
				t.Errorf("%+v: covers is %v and allows is %v", test, covers, allows)
			}
		}
	}
	if New(largeLimits).Policy(9).Covers("mail") {
		t.Error("an app that does not exist may call another")
	}
}

func TestAChangeOfPolicyAppliesToTheNextCall(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 9), s.caller(shop)
	c.call("a")
	s.apply(fsm.Change{Apps: []*fsm.App{{Name: "shop", ID: shop}}})
	c.call("b")
	p.serve("a")
	c.expect("not_authorized a")
}

func naiveMatch(pattern, name string) bool {
	switch {
	case pattern == "":
		return name == ""
	case pattern[0] == '*':
		return naiveMatch(pattern[1:], name) || name != "" && naiveMatch(pattern, name[1:])
	}
	return name != "" && name[0] == pattern[0] && naiveMatch(pattern[1:], name[1:])
}

func TestEveryShortPatternMatchesAsTheNaiveMatcherSays(t *testing.T) {
	words := func(letters string) []string {
		all := []string{""}
		for i := 0; len(all[i]) < 6; i++ {
			for _, letter := range letters {
				all = append(all, all[i]+string(letter))
			}
		}
		return all
	}
	names := words("ab")
	for _, pattern := range words("ab*") {
		for _, name := range names {
			if got := match(pattern, name); got != naiveMatch(pattern, name) {
				t.Fatalf("match(%q, %q) is %v", pattern, name, got)
			}
		}
	}
}
