package names

import (
	"strings"
	"testing"
)

func TestAnIPv6AddressWithAPortNeedsBrackets(t *testing.T) {
	for address, want := range map[string]string{
		"::1:9700": "[::1]:9700", "::1:17420": "[::1]:17420", ":::7420": "[::]:7420", "fe80::1%eth0:7420": "[fe80::1%eth0]:7420",
		"tls://2001:db8::7:7420": "[2001:db8::7]:7420", "wss://me:secret@::1:443/ws": "[::1]:443", "1:2:3:4:5:6:7:8:9": "[1:2:3:4:5:6:7:8]:9",
		"[::1]:9700": "", "[::1:9700]": "", "::1": "", "2001:db8::7": "", "2001:db8::7:beef": "", "1:2:3:4:5:6:7:8": "",
		"127.0.0.1:7420": "", ":7420": "", "soe-0": "", "": "", "ws://[::1]:7490/a:1": "",
	} {
		err := CheckBrackets(address)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q: got %v, want %q", address, err, want)
		}
	}
}

func FuzzWhatHasBracketsIsNotAskedForThem(f *testing.F) {
	f.Add("tls://::1:9700")
	f.Fuzz(func(t *testing.T, text string) {
		_ = CheckBrackets(text)
		if err := CheckBrackets("[" + text + "]:1"); err != nil && !strings.ContainsAny(text, "@/") {
			t.Error(err)
		}
	})
}
