package endpointkey

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/soe-router/soe/internal/wire"
)

// The JavaScript client's tests read the same file, and make each key again from its secret.
func TestKeysThatGoAndJavaScriptMadeAreRead(t *testing.T) {
	var vectors []struct {
		MadeBy string `json:"made_by"`
		AppKey string `json:"app_key"`
		Claims Claims
		Key    string
	}
	text, err := os.ReadFile("testdata/vectors.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &vectors); err != nil || len(vectors) < 2 {
		t.Fatalf("got %d vectors: %v", len(vectors), err)
	}
	for _, v := range vectors {
		c, _, err := Parse(v.Key)
		if err != nil {
			t.Fatalf("the key from %s: %v", v.MadeBy, err)
		}
		v.Claims.PublicKey = c.PublicKey
		if !Is(v.Key) || !c.SignedBy(wire.PublicKey(v.AppKey)) || !reflect.DeepEqual(c.Claims, v.Claims) {
			t.Errorf("the key from %s is not signed, or has the claims %+v", v.MadeBy, c.Claims)
		}
	}
}
