package script

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func open(t *testing.T, text string) (*File, error) {
	path := filepath.Join(t.TempDir(), "route.star")
	save(t, path, text)
	return Open(path, Limits{Steps: 10_000, Output: 1000}, slog.New(slog.DiscardHandler))
}

func save(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func outcome(f *File, body string) string {
	posts, err := f.Route(Input{Origin: "orders", Key: "k", Headers: map[string]string{"h": "v"}, Body: []byte(body)})
	if err != nil {
		return "error " + err.Error()
	}
	texts := make([]string, len(posts))
	for i, p := range posts {
		texts[i] = fmt.Sprintf("{%s %s %s %s}", p.To, p.Key, p.Headers, p.Body)
	}
	return fmt.Sprint(texts)
}

func TestWhatAScriptMakesOfAMessage(t *testing.T) {
	deep := strings.Repeat("[", 4<<20)
	for _, c := range []struct{ route, body, want string }{
		{`return post()`, `{ "a": 1 }`, `[{ k map[h:v] { "a": 1 }}]`},
		{`return post("a/b", {"id": msg.value["id"] + 1}, key=7, headers={"o": msg.origin})`, `{"id":9007199254740992}`, `[{a/b 7 map[o:orders] {"id":9007199254740993}}]`},
		{`return [post(body=msg.text.upper()), post(body=b"\xff", key="")]`, `hi`, "[{ k map[h:v] HI} {  map[h:v] \xff}]"},
		{`return post(body=json.decode(msg.text, default=None))`, `{`, ` null}]`},
		{`return []`, `1`, `[]`},
		{`reject("no " + msg.key)`, `1`, `error rejected: no k`},
		{`post()`, `1`, `error route returned NoneType`},
		{`return msg.value["b"]`, `{}`, `error route.star:2:21: key "b" not in dict`},
		{`return post(key=1.5)`, `1`, `not float`},
		{`return post(headers={"n": 1})`, `1`, `not string and int`},
		{`return msg.value`, deep, `exceeded max depth`},
		{`return json.decode(msg.text)`, deep, `exceeded max depth`},
		{"while True:\n        pass", `1`, `over the limit of 10000 steps`},
		{`return route(msg)`, `1`, `called recursively`},
		{`return [post()] * 65`, `1`, `the limit is 64`},
		{`return [post(body="x" * 600)] * 2`, `1`, `limit of 1000 bytes`},
		{`return post(headers={"h": "x" * 1001})`, `1`, `limit of 1000 bytes`},
		{"x = []\n    for _ in range(100):\n        x = [x, {1: x}]\n    return post(body=x)", `1`, `limit of 1000 bytes`},
		{"x = []\n    x.append(x)\n    return post(body=x)", `1`, `limit of 1000 bytes`},
		{`seen.append(1)`, `1`, `frozen list`},
	} {
		f, err := open(t, "\ufeffdef route(msg):\r\n    "+c.route+"\r\nseen = []\r\n")
		if err != nil {
			t.Fatal(err)
		}
		if got := outcome(f, c.body); !strings.Contains(got, c.want) {
			t.Errorf("%s\ngave %s\nwant %s", c.route, got, c.want)
		}
	}
}

func TestABrokenScriptIsRefusedAndTheOldOneStays(t *testing.T) {
	const start = "def route(msg):\n    return "
	f, err := open(t, start+`post("old/x")`)
	if err != nil {
		t.Fatal(err)
	}
	change := func(text string) {
		save(t, f.path, text)
		f.poll()
		f.poll()
	}
	outcome(f, `{"a":1}`)
	for text, want := range map[string]string{
		``:                            "does not define the function route(msg)",
		start + `post(`:               "route.star:2:",
		start + `open("/etc/passwd")`: "undefined: open",
		start + `time.now()`:          "undefined: time",
		`load("other.star", "x")`:     "a script is one file",
		"while True:\n    pass":       "over the limit",
		start + `msg.value["b"]`:      "fails on every recent message",
	} {
		change(text)
		if got := f.Status().Refused; !strings.Contains(got, want) || !strings.Contains(outcome(f, `{"a":1}`), "old/x") {
			t.Errorf("%q was refused with %q, want %q and the old script", text, got, want)
		}
	}

	save(t, f.path, start+`post("half/x")`)
	f.poll()
	if got := outcome(f, `1`); !strings.Contains(got, "old/x") {
		t.Errorf("a text that was seen only once ran: %s", got)
	}
	change(start + `reject("all")`)
	if got := outcome(f, `1`); got != "error rejected: all" || f.Status().Refused != "" {
		t.Errorf("after a good change: %s, %+v", got, f.Status())
	}
}
