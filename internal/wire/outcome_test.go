package wire

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzErrorCodeAgreesWithTheDecoder(f *testing.F) {
	for _, code := range []string{"no_funds", `a"b`, "é<", "", strings.Repeat("x", 65)} {
		f.Add(code, "a message")
	}
	f.Fuzz(func(t *testing.T, code, message string) {
		if got := ErrorCode([]byte(code)); got == "" || len(got) > 64 {
			t.Fatalf("the payload %q has the code %q", code, got)
		}
		reordered, _ := json.Marshal(map[string]string{"a": message, "code": code})
		if code == "" || len(code) > 64 || !utf8.ValidString(code) || len(reordered) > 4000 {
			return
		}
		for _, payload := range [][]byte{(&Error{Code: code, Message: message}).JSON(), reordered} {
			if got := ErrorCode(payload); got != code {
				t.Fatalf("%s has the code %q", payload, got)
			}
		}
	})
}

func TestATraceIDIsFoundInATraceparentOrAlone(t *testing.T) {
	const id = "4bf92f3577b34da6a3ce929d0e0e4736"
	for text, want := range map[string]string{
		"00-" + id + "-00f067aa0ba902b7-01": id, id: id, strings.ToUpper(id): id,
		"": "", "00-" + id[1:] + "-00f067aa0ba902b7-01": "", id[:9] + "g" + id[10:]: "", "--": "",
	} {
		headers, _ := Headers{}.Add("TraceParent", text)
		if got := TraceID(headers.Traceparent()); got != want {
			t.Errorf("%q has the trace id %q", text, got)
		}
	}
}
