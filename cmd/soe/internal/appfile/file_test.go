package appfile

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/adminapi"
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
		"":                                             "lists no apps",
		"apps:\n- name: a\n  may-call: [b]":            `line 3: unknown key "may-call"; the nearest known key is "may_call"`,
		"apps:\n- name: a\n- name: a":                  `line 3: app "a" is listed twice`,
		"apps:\n- id: 5":                               "line 2: this app has no name",
		"apps:\n- name: a b":                           "line 2: name:",
		"apps:\n- name: a\n  id: 70000":                "line 3: id:",
		"- name: a\n  split:":                          "the split of a is empty",
		"- name: a\n  split: v=2:200":                  "line 2: split: the split's percent",
		"- name: a\n  mailbox: 5":                      "line 2: expected",
		"- name: a\n  mailbox:\n    hold-key: true":    `line 3: unknown key "hold-key"; the nearest known key is "hold_key"`,
		"- name: a\n  mailbox:\n    hold_key: maybe":   "line 3: hold_key: use true or false",
		"- name: a\n  mailbox:\n    attempts: 0":       "line 3: attempts: use a whole number from 1 to 100",
		"- name: a\n  mailbox:\n    backoff: 5":        "line 3: backoff: use a duration",
		"- name: a\n  endpoint_mailbox: {backoff: 2h}": "line 2: backoff: it must be from 1ms to 1h",
		"apps:\n- a":                                   "line 2: expected",
		"- name: a\n  may_call:\n  - b\n  - b//c":      "line 4: may_call entry",
		"- name: a\n  may_call: [*]":                   "in quotes",
		"- name: a\n  public_key: soe_SECRET":          "line 2: public_key:",
		"- name: a\n---\n- name: b":                    "line 3: a second document",
	} {
		_, err := Read(strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

// manyApps returns a list of apps that all have the same may_call, through an alias.
func manyApps(apps, entries int) string {
	var b strings.Builder
	b.WriteString("- {name: first, may_call: &all [" + strings.Repeat("a,", entries) + "]}\n")
	for i := range apps - 1 {
		fmt.Fprintf(&b, "- {name: a%d, may_call: *all}\n", i)
	}
	return b.String()
}

func TestWhatCannotFitIsRefusedBeforeItFillsMemory(t *testing.T) {
	for _, tc := range []struct{ text, want string }{
		{manyApps(20_000, 8000), "with its aliases written out, it has more than the limit of 2000000 values"},
		{"- name: a\n  may_call: [" + strings.Repeat("a,", 7_000_000) + "]", "limit of 2000000 values"},
		{"- name: &long " + strings.Repeat("a", 1<<20) + strings.Repeat("\n- name: *long", 40), "limit of 33554432 bytes"},
		{"- ? " + strings.Repeat("x", 1<<20) + "\n  : 1", "(1048576 bytes)"},
		{"- name: *" + strings.Repeat("x", 1<<20), "in quotes"},
		{"&apps [*apps]", "line 1: this alias is inside"},
		{"%TAG ! prefix\n---\n- name: !a a", "%TAG"},
		{manyApps(1, names.MaxMayCall+1), "line 1: may_call has 8193 entries"},
		{strings.Repeat("- a\n", names.MaxApps+1), "32768 apps"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(strings.NewReader(tc.text))
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), tc.want) || len(err.Error()) > 500 {
			t.Errorf("got %.600v, want %q", err, tc.want)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 150<<20 {
			t.Errorf("%s: it took %d MiB", tc.want, allocated>>20)
		}
	}
}

func TestTheMostAppsAndTheLongestMayCallAreRead(t *testing.T) {
	for _, size := range [][2]int{{names.MaxApps - 1, 1}, {128, names.MaxMayCall}} {
		apps, err := Read(strings.NewReader(manyApps(size[0], size[1])))
		if err != nil || len(apps) != size[0] || len(apps[size[0]-1].MayCall) != size[1] {
			t.Errorf("%v: got %d apps and %v", size, len(apps), err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte("apps:\n- &a {name: a, id: 2, may_call: [b, c/*], previous_until: 2030-01-01T00:00:00Z}\n- *a\n"))
	f.Add([]byte("- {name: a, split: 'v=2:5', mailbox: {attempts: 2, hold_key: true, max_age: 2d, max_bytes: 1MiB}}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		apps, _ := Read(bytes.NewReader(data))
		for _, app := range apps {
			if err := errors.Join(names.CheckApp(app.Name), (*adminapi.MailboxLimits)(app.Mailbox).Check()); err != nil {
				t.Errorf("accepted %v", err)
			}
		}
	})
}
