package gateway

import (
	"strings"
	"testing"
)

func TestAnOriginMustMatchInSchemeHostAndPort(t *testing.T) {
	origins, err := ParseOrigins([]string{"https://Shop.test:443/", "https://*.apps.test", "http://localhost:*", "http://[::1]:3000"})
	if err != nil {
		t.Fatal(err)
	}
	for want, list := range map[bool]string{
		true:  "https://shop.test https://a.b.apps.test http://localhost http://localhost:5173 http://[::1]:3000 https://gateway.test",
		false: "null http://shop.test https://shop.test:8443 https://shopxtest https://shop.test.bad.test https://apps.test https://badapps.test http://localhost.bad.test",
	} {
		for origin := range strings.FieldsSeq(list) {
			if origins.allows(origin, "gateway.test") != want {
				t.Errorf("allows(%s) is %v", origin, !want)
			}
		}
	}
	for _, pattern := range []string{"", "shop.test", "https://*shop.test", "https://*", "https://shop.test/page"} {
		if _, err := ParseOrigins([]string{pattern}); err == nil {
			t.Errorf("%q was taken", pattern)
		}
	}
}

func FuzzOrigins(f *testing.F) {
	f.Add("https://*.apps.test:*")
	f.Add("http://[::1]:80/")
	f.Fuzz(func(t *testing.T, pattern string) {
		origins, err := ParseOrigins([]string{pattern})
		if err != nil {
			return
		}
		if pattern != "*" && origins.allows("null", "gateway.test") {
			t.Errorf("%q lets sandboxed pages in", pattern)
		}
	})
}
