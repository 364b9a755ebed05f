package console

import "testing"

func TestASearchFindsTextsAndOverlappingAddresses(t *testing.T) {
	for _, c := range []struct {
		search, text string
		want         bool
	}{
		{"BILL", "eu-billing", true},
		{" 203.0.113.7 ", "203.0.113.0/24", true},
		{"203.0.113.7:5000", "203.0.113.0/24", true},
		{"::ffff:203.0.113.7", "203.0.113.0/24", true},
		{"::ffff:10.0.0.0/104", "10.1.2.3:5000", true},
		{"203.0.0.0/16", "203.0.113.7:5000", true},
		{"2001:DB8:0::7", "2001:db8::/32", true},
		{"fe80::/10", "[fe80::1%eth0]:5000", true},
		{"203.0.114.7", "203.0.113.0/24", false},
		{"203.0.113.7:5000", "203.0.113.7:6000", false},
		{"203.0.113.7", "::/0", false},
		{"billing", "0.0.0.0/0", false},
		{"0.0.0.0/0", "billing", false},
	} {
		if got := matcher(c.search)(c.text); got != c.want {
			t.Errorf("searching %q for %q gives %t", c.text, c.search, got)
		}
	}
}
