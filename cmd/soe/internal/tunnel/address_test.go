package tunnel

import (
	"net"
	"strings"
	"testing"
)

func TestAnAddressWithoutAHostIsOnLoopback(t *testing.T) {
	for text, want := range map[string]string{
		"5432": "127.0.0.1:5432", ":5432": "127.0.0.1:5432", "0": "127.0.0.1:0", "022": "127.0.0.1:22",
		"0.0.0.0:80": "0.0.0.0:80", "[::1]:80": "[::1]:80", "db_1.internal.:5432": "db_1.internal.:5432",
	} {
		if got, err := ParseAddress(text, true); got != want {
			t.Errorf("%q gave %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestABadAddressIsRefusedWithItsCause(t *testing.T) {
	for cause, texts := range map[string][]string{
		"from 1 to 65535": {"", "db", "db:", "db:ssh", "0", "65536", "-1", "+22", "127.0.0.1", "a:1:2", "[::1]"},
		"not a URL":       {"tcp://db:5432", "/run/db.sock"},
		"needs brackets":  {"::1:5432"},
		"neither a name":  {"my db:1", "user@db:1", "db\n:1", "*:1", strings.Repeat("a", 300) + ":1"},
	} {
		for _, text := range texts {
			if got, err := ParseAddress(text, false); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q gave %q and %v, want %q", text, got, err, cause)
			}
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{"22", ":22", "db:22", "[::1%lo]:22", "[]:22"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, err := ParseAddress(text, true)
		if err != nil {
			return
		}
		// An empty host would listen on every interface.
		if host, _, err := net.SplitHostPort(address); err != nil || host == "" {
			t.Fatalf("%q gave %q: %v", text, address, err)
		}
		if again, err := ParseAddress(address, true); again != address {
			t.Fatalf("%q gave %q, and then %q and %v", text, address, again, err)
		}
	})
}
