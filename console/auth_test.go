package console

import (
	"strings"
	"testing"
	"time"
)

func FuzzOnlyItsOwnUnexpiredTokenOpensAKey(f *testing.F) {
	keys := accessKeys(Config{AdminKeys: []string{"the admin key, in full"}, ViewerKey: "the viewer key, in full"})
	now := time.Unix(1_800_000_000, 0)
	good := keys[0].token("nonce", now.Add(time.Second))
	for _, token := range []string{
		good, "", ".", "+" + good, "0" + good, good + ".", strings.Replace(good, "18", "19", 1),
		keys[0].token("nonce", now), keys[1].token("nonce", now.Add(time.Second)), keys[0].token("", now.Add(time.Second)),
	} {
		f.Add(token)
	}
	f.Fuzz(func(t *testing.T, token string) {
		if got := keys[0].accepts(token, "nonce", now); got != (token == good) {
			t.Errorf("accepts(%q) is %v", token, got)
		}
	})
}
