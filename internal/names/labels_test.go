package names

import (
	"maps"
	"strings"
	"testing"
)

func TestParseLabels(t *testing.T) {
	for text, want := range map[string]string{
		"version=2":                       "version=2",
		"zone=a, version=1.2.0+b7":        "version=1.2.0+b7,zone=a",
		"a=1,a=1":                         "a=1",
		"example.com/branch=fix/rounding": "example.com/branch=fix/rounding",
	} {
		if labels, err := ParseLabels(text); err != nil || FormatLabels(labels) != want {
			t.Errorf("%q gave %v, %v; want %q", text, labels, err, want)
		}
	}
	var many []string
	for i := range MaxLabels + 1 {
		many = append(many, string(rune('a'+i))+"=1")
	}
	for text, want := range map[string]string{
		"":                              "not NAME=VALUE",
		"a=1,":                          "not NAME=VALUE",
		"=2":                            "name is empty",
		"a=":                            "value is empty",
		"a=1,a=2":                       "two values",
		"version=2:5":                   "the character ':'",
		strings.Repeat("n", 64) + "=1":  "the limit is 63",
		"a=" + strings.Repeat("v", 129): "the limit is 128",
		strings.Join(many, ","):         "more than 16",
	} {
		if _, err := ParseLabels(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want an error with %q", text, err, want)
		}
	}
}

func FuzzParseLabels(f *testing.F) {
	f.Add("version=2, zone=a")
	f.Fuzz(func(t *testing.T, text string) {
		labels, err := ParseLabels(text)
		if err != nil {
			return
		}
		again, err := ParseLabels(FormatLabels(labels))
		if err != nil || !maps.Equal(labels, again) || CheckLabels(labels) != nil {
			t.Fatalf("%q gave %v, and then %v, %v", text, labels, again, err)
		}
	})
}
