package script

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func TestAMessageThatWouldHangAScriptIsInvalid(t *testing.T) {
	nested := func(depth int, inner string) string {
		return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
	}
	huge, wide := strings.Repeat("7", 4_000_000), nested(9000, strings.Repeat("[],", 100_000)+"1")
	for _, c := range []struct{ body, message, want string }{
		{`msg.value["n"]`, `{"n":` + huge + `}`, "a number of 4000000 digits; the limit is 10000"},
		{`int(msg.value)`, `"` + huge + `"`, "has 4000000 characters; the limit is 10000"},
		{`int(x=msg.text, base=10)`, huge, "the limit is 10000"},
		{`len(msg.value)`, nested(1, strings.Repeat("{},", 300_000)+"1"), "300000 objects; the limit is 262144"},
		{`str(msg.value)`, wide, "nested too deeply"},
		{`json.indent(msg.text)`, wide, "nested too deeply"},
		{`[msg.value] * 1000000`, huge[:maxDigits], "limit of 1000 bytes"},

		{`msg.value % 10 + int(msg.text) % 10 + int("f", 16)`, huge[:maxDigits], " 29}]"},
		{`len(msg.value)`, nested(maxDepth, ""), " 1}]"},
		{`json.indent(msg.text, indent="-")`, "[1]", "[\n-1\n]"},
	} {
		f, err := open(t, "def route(msg):\n    return post(body="+c.body+")")
		if err != nil {
			t.Fatal(err)
		}
		if got := outcome(f, c.message); !strings.Contains(got, c.want) {
			t.Errorf("%s\ngave %.200s\nwant %s", c.body, got, c.want)
		}
	}
}

// measure must agree with encoding/json on what is a string, an object and a number.
func FuzzMeasure(f *testing.F) {
	f.Add([]byte(`{"a\\":[12,{"\"{999":-1.2345e67}],"b":{}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if !json.Valid(text) {
			return
		}
		var objects, digits int64
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			if token == json.Delim('{') {
				objects++
			}
			number, _ := token.(json.Number)
			for run := range strings.FieldsFuncSeq(string(number), func(c rune) bool { return c < '0' || c > '9' }) {
				digits = max(digits, int64(len(run)))
			}
		}
		if got := measure(text); got.objects != objects || got.digits != digits {
			t.Fatalf("got %+v, want %d objects and %d digits", got, objects, digits)
		}
	})
}
