//go:build linux

package faults

import (
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/verify"
)

func TestHistoryCheckTellsGoodFromBad(t *testing.T) {
	write := func(value string, at time.Duration, o outcome) operation {
		return operation{value: value, write: true, call: at, done: at + 5, outcome: o}
	}
	read := func(value string, at time.Duration) operation { return operation{value: value, call: at, done: at + 5} }
	first := write("a", 0, succeeded)
	for _, test := range []struct {
		name    string
		history []operation
		good    bool
	}{
		{"a read beside a write", []operation{first, write("b", 10, succeeded), read("a", 12), read("b", 20)}, true},
		{"a write in doubt that lands late", []operation{first, write("b", 10, unknown), read("a", 20), read("b", 30)}, true},
		{"a stale read", []operation{first, write("b", 10, succeeded), read("a", 20)}, false},
		{"a lost write", []operation{first, read("a", 10), read("", 20)}, false},
		{"a refused write that shows", []operation{first, write("b", 10, refused), read("b", 20)}, false},
		{"a write in doubt that comes and goes", []operation{first, write("b", 10, unknown), read("b", 20), read("a", 30)}, false},
		{"no reads", []operation{first}, false},
	} {
		if err := checkHistory(test.history); (err == nil) != test.good {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}

func TestOnlyAKilledProvidersOwnCallsMaySuffer(t *testing.T) {
	stream := verify.Finding{Kind: verify.Lost, Stream: true, Code: client.ErrOutcomeUnknown, Provider: killedProvider}
	for _, test := range []struct {
		finding          verify.Finding
		idempotent, good bool
	}{
		{verify.Finding{Kind: verify.Lost, Code: client.ErrOutcomeUnknown, Provider: killedProvider}, false, true},
		{verify.Finding{Kind: verify.Lost, Code: client.ErrOutcomeUnknown, Provider: 1}, false, false},
		{verify.Finding{Kind: verify.Lost, Code: client.ErrDeadline, Provider: killedProvider}, false, false},
		{verify.Finding{Kind: verify.Lost, Code: client.ErrOutcomeUnknown, Provider: killedProvider}, true, false},
		{verify.Finding{Kind: verify.Repeated, Provider: killedProvider}, true, true},
		{verify.Finding{Kind: verify.Repeated, Provider: 1}, true, false},
		{verify.Finding{Kind: verify.Repeated, Provider: killedProvider}, false, false},
		{verify.Finding{Kind: verify.Reordered}, true, false},
	} {
		if problem := checkProviderKill(verify.Report{Findings: []verify.Finding{test.finding, stream}}, test.idempotent); (problem == "") != test.good {
			t.Errorf("%+v: got %q", test, problem)
		}
	}
}

func TestAKilledProvidersStreamsMustFailAndNoOthers(t *testing.T) {
	call := verify.Finding{Kind: verify.Lost, Code: client.ErrOutcomeUnknown, Provider: killedProvider}
	stream := func(kind verify.Kind, code client.Code, provider int) verify.Finding {
		return verify.Finding{Kind: kind, Stream: true, Code: code, Provider: provider}
	}
	own := stream(verify.Lost, client.ErrOutcomeUnknown, killedProvider)
	for name, findings := range map[string][]verify.Finding{
		"no stream failed":     {call},
		"no call failed":       {own},
		"another provider's":   {call, own, stream(verify.Lost, client.ErrOutcomeUnknown, 1)},
		"another error":        {call, stream(verify.Lost, client.ErrReset, killedProvider)},
		"a cut that was clean": {call, stream(verify.Wrong, "", killedProvider)},
	} {
		if checkProviderKill(verify.Report{Findings: findings}, false) == "" {
			t.Errorf("%s: the check passed", name)
		}
	}
}
