package names

import (
	"strings"
	"testing"
)

func TestAnAddressIsSplitAtItsLastAt(t *testing.T) {
	for address, want := range map[string][2]string{
		"till":                     {"", "till"},
		"shop-0421@till":           {"shop-0421", "till"},
		"ann+x@example.org@chat":   {"ann+x@example.org", "chat"},
		"@ann@chat":                {"@ann", "chat"},
		"oauth|6ba7b810-9dad@chat": {"oauth|6ba7b810-9dad", "chat"},
	} {
		endpoint, app := SplitAddress(address)
		if [2]string{endpoint, app} != want || JoinAddress(endpoint, app) != address {
			t.Errorf("%s gave %q and %q", address, endpoint, app)
		}
		if err := CheckAddress(address); err != nil {
			t.Error(err)
		}
	}
}

func TestABadAddressIsToldWhy(t *testing.T) {
	for address, want := range map[string]string{
		"@till":                          "no endpoint name",
		"shop@":                          "app name is empty",
		"a b@till":                       "' '",
		"a/b@till":                       "'/'",
		"*@till":                         "'*'",
		"josé@chat":                      "'é'",
		"ann@console":                    "built in",
		strings.Repeat("a", 255) + "@ab": "the limit is 254",
	} {
		if err := CheckAddress(address); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", address, err, want)
		}
	}
}
