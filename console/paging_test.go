package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

func TestBansBeyondOneFrameBreakNoRoute(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("billing", "a", "b", "c", "d", "e", "f")
	bans := make([]admin.Ban, 5000)
	for i := range bans {
		bans[i] = admin.Ban{App: fmt.Sprintf("app%04d", i), Reason: strings.Repeat("r", 1024)}
	}
	must(t, c.Admin().ChangeBans(t.Context(), bans, nil))
	api := bearer(t, c.URL(0), c.AdminKey())
	api.await("/bans?offset=4999", `"app4999"`, `"total":5000`)
	api.expect("POST /bans", `{"app":"billing"}`, http.StatusNoContent)
	api.expect("GET /apps?search=billing", "", http.StatusOK, `"may_call":\["a","b","c","d","e","f"\],"banned":true`)
	api.expect("GET /apps?search=billing&brief=true", "", http.StatusOK, `"may_call":\["a","b","c","d"\],"more_may_call":2`)
	api.expect("DELETE /bans?app=billing", "", http.StatusNoContent)
	api.expect("GET /apps/billing", "", http.StatusOK, `"banned":false`)
}
