package adminapi

import (
	"strings"
	"testing"
)

func TestParseSplit(t *testing.T) {
	for text, want := range map[string]string{
		"version=2:5": "version=2:5", "version=2: 5%": "version=2:5", "v=1.2+b:0.07": "v=1.2+b:0.07", "v=2:0": "v=2:0",
		"v=2:100.00": "v=2:100", "None": "none",
	} {
		if s, err := ParseSplit(text); err != nil || s.Text() != want {
			t.Errorf("%q gave %v, %v; want %q", text, s, err, want)
		}
	}
	for text, want := range map[string]string{
		"version=2": "LABEL=VALUE:PERCENT", "version:5": "LABEL=VALUE:PERCENT", ":0": "LABEL=VALUE:PERCENT", "v=2:-1": "LABEL=VALUE:PERCENT",
		"v=2:NaN": "LABEL=VALUE:PERCENT", "v=2:5,v=3:5": "LABEL=VALUE:PERCENT", "v=2:101": "between 0 and 100",
		"v=2:0.001": "two decimal places", "v=:5": "value is empty", "v=2,z=a:5": "the character ','", "": `or "none"`,
	} {
		if _, err := ParseSplit(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want an error with %q", text, err, want)
		}
	}
}

func FuzzParseSplit(f *testing.F) {
	f.Add("version=2:5.25%")
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := ParseSplit(text); err == nil {
			if again, err := ParseSplit(s.Text()); err != nil || again != s {
				t.Fatalf("%q gave %v, and then %v, %v", text, s, again, err)
			}
		}
	})
}
