package gateway

import (
	"net/http"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wire"
)

func FuzzHeaders(f *testing.F) {
	f.Add("Soe-Timeout", "1.5s")
	f.Add("Soe-Header-", "x")
	f.Fuzz(func(t *testing.T, name, value string) {
		if s, err := parseHeaders(http.Header{name: {value}}); err == nil && (s.timeout < time.Millisecond || s.timeout > wire.MaxTimeout) {
			t.Errorf("%q: %q gave the timeout %v", name, value, s.timeout)
		}
	})
}
