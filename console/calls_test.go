package console_test

import (
	"context"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/soetest"
)

func TestCallsThatFailAtTheirLookUpEndTheVerdictHealthy(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	api := bearer(t, c.URL(0), c.AdminKey())
	c.Dial("billing", testServices())
	shop := c.Dial("shop", nil)
	api.await("/health", `"verdict":"healthy"`)
	api.expect("POST /call", `{"app":"billing","service":"fail"}`, 200, `"call_id":"\d+-\d+"`)
	api.expect("GET /calls?app=billing&outcome=provider", "", 200, `"caller":"console"`, `"outcome":"declined"`, `"total":1,`, `"slow_ms":100`)
	api.expect("GET /calls?slow=true&min_ms=3600000", "", 200, `"calls":\[\]`)
	api.expect("GET /calls?id=nonsense", "", 400, "not the id of a call")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for wait.Sleep(ctx, 20*time.Millisecond) {
			_, _ = shop.Call(ctx, "billing", "typo", nil) // the verdict shows the failures
		}
	}()
	api.await("/health", `"verdict":"degraded"`, `"page":"/calls\?failed=true`)
	api.expect("GET /calls?failed=true&limit=1", "", 200, `"service":"typo","outcome":"no_service"`)
}
