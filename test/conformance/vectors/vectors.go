// Package vectors gives Go's tests the test vectors that all clients share.
package vectors

import (
	"embed"
	"encoding/hex"
	"encoding/json"
	"testing"
)

//go:embed *.json
var files embed.FS

// Hex is bytes that a vector has in hex.
type Hex []byte

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hex) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(Hex{}, text)
	return err
}

// Each runs check as a subtest for each vector of a file, such as "frames".
func Each[V any](t *testing.T, file string, check func(t *testing.T, vector V, valid bool)) {
	t.Helper()
	text, err := files.ReadFile(file + ".json")
	if err != nil {
		t.Fatal(err)
	}
	var lists struct{ Valid, Invalid []json.RawMessage }
	if err := json.Unmarshal(text, &lists); err != nil || len(lists.Valid) == 0 || len(lists.Invalid) == 0 {
		t.Fatalf("%s must have valid and invalid vectors: %v", file, err)
	}
	for i, entry := range append(lists.Valid, lists.Invalid...) {
		var vector V
		var named struct{ Name string }
		for _, target := range []any{&vector, &named} {
			if err := json.Unmarshal(entry, target); err != nil {
				t.Fatal(err)
			}
		}
		t.Run(named.Name, func(t *testing.T) { check(t, vector, i < len(lists.Valid)) })
	}
}
