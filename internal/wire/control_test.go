package wire

import (
	"encoding/json"
	"testing"
)

func TestOnlyTheFeatureOrTheFirstJavaScriptSDKPromisesReceipts(t *testing.T) {
	for request, want := range map[string]bool{
		`{}`:                                  false,
		`{"sdk":"go"}`:                        false,
		`{"features":["unknown"]}`:            false,
		`{"features":["unknown","receipts"]}`: true,
		`{"sdk":"js/0.1.0"}`:                  true,
	} {
		var l Login
		if err := json.Unmarshal([]byte(request), &l); err != nil || l.GivesReceipts() != want {
			t.Errorf("%s: got %v and error %v, want %v", request, l.GivesReceipts(), err, want)
		}
	}
}
