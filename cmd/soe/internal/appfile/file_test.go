package appfile

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

func TestEveryFormOfAFileGivesTheSameApps(t *testing.T) {
	want := []admin.App{{Name: "007", ID: 10, MayCall: []string{"*"}}, {Name: "no", MayCall: []string{}}, {Name: "kept"}}
	for name, text := range map[string]string{
		"YAML":      "apps:\n- name: 007\n  id: 010\n  may_call: ['*']\n- name: no\n  may_call: []\n- name: kept\n",
		"Windows":   "\ufeff---\r\n# ours\r\n\r\napps:\r\n- name: 007\r\n  id: 10\r\n  may_call: '*'\r\n- name: no\r\n  may_call:\r\n- name: kept\r\n---\r\n",
		"bare list": "- {name: 007, id: 10, may_call: ['*']}\n- {name: no, may_call: []}\n- {name: kept}",
		"JSON":      "{\n\t\"apps\": [\n\t\t{\"name\":\"007\",\"id\":10,\"may_call\":[\"*\"]},{\"name\":\"no\",\"may_call\":[]},{\"name\":\"kept\"}\n\t]\n}",
	} {
		if got, err := Read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "lists no apps",
		"apps:\n- name: a\n  may-call: [b]": `line 3: unknown key "may-call"; the nearest known key is "may_call"`,
		"apps:\n- name: a\n- name: a":       `line 3: app "a" is listed twice`,
		"apps:\n- id: 5":                    "line 2: this app has no name",
		"apps:\n- name: a b":                "line 2: name:",
		"apps:\n- name: a\n  id: 70000":     "line 3: id:",
		"apps:\n- a":                        "line 2: expected",
		"- name: a\n  may_call:\n  - b\n  - b//c": "line 4: may_call entry",
		"- name: a\n  may_call: [*]":              "in quotes",
		"- name: a\n  public_key: soe_SECRET":     "line 2: public_key:",
		"- name: a\n---\n- name: b":               "line 3: a second document",
	} {
		_, err := Read(strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte("apps:\n- &a {name: a, id: 2, may_call: [b, c/*], previous_until: 2030-01-01T00:00:00Z}\n- *a\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		apps, _ := Read(bytes.NewReader(data))
		for _, app := range apps {
			if err := names.CheckApp(app.Name); err != nil {
				t.Errorf("accepted %v", err)
			}
		}
	})
}
