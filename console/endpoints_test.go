package console_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func TestEndpointsAreListedCalledKickedAndBanned(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	api := bearer(t, c.URL(0), c.AdminKey())
	ann := c.Dial("ann@example.org@chat", testServices())
	must(t, c.Dial("bob@chat", nil).Shutdown(t.Context()))
	c.Dial("1@till", nil)

	api.expect("GET /endpoints?search=ANN", "", 200, `^{"endpoints":\[{"app":"chat","name":"ann@example.org","state":"online","sessions":1,"node":"\w+"[^}]*}\],"online":2,"offline":1}`)
	api.expect("GET /endpoints?app=chat&state=offline", "", 200, `^{"endpoints":\[{"app":"chat","name":"bob"[^}]*"last_seen"[^}]*}\],"online":1,"offline":1}`)
	var first struct{ After string }
	must(t, json.Unmarshal([]byte(api.expect("GET /endpoints?limit=2", "", 200, `"ann@example.org".*"bob"`).body), &first))
	api.expect("GET /endpoints?after="+url.QueryEscape(first.After), "", 200, `^{"endpoints":\[{"app":"till"[^}]*}\],"online":2,"offline":1}`)
	api.expect("GET /endpoints?state=asleep", "", 400, "online,offline")
	api.await("/apps?sort=endpoints&limit=1", `"name":"chat"`, `"endpoints":1,"offline_endpoints":1`)
	api.await("/traffic", `"endpoints":2,"offline_endpoints":1`)
	api.expect("GET /sessions?app=1@till", "", 200, `"endpoint":"1"`, `"total":1,`)
	api.expect("GET /sessions?app=till&without_endpoints=true", "", 200, `"total":0,`)

	api.expect("POST /call", `{"app":"ann@example.org@chat","service":"echo","body":"a"}`, 200, `"body":"a"`)
	api.expect("POST /call", `{"app":"bob@chat","service":"echo"}`, 200, `"code":"offline"`)

	session := ann.Status().Session
	api.expect("POST /endpoints/kick", `{"address":"ann@example.org@chat"}`, 204)
	api.await("/sessions?closed=true&app=ann@example.org@chat", fmt.Sprintf(`"session":%d,[^}]*"reason":"kicked"`, session))
	api.expect("POST /endpoints/kick", `{"address":"bob@chat"}`, 404)
	api.expect("POST /endpoints/kick", `{"address":"chat"}`, 400)

	api.expect("POST /bans", `{"app":"bob@chat"}`, 204)
	api.expect("POST /bans", `{"app":"till"}`, 204)
	api.expect("GET /endpoints?search=bob", "", 200, `"banned":true,"own_ban":true}`)
	api.expect("GET /endpoints?app=till", "", 200, `"banned":true}`)
	api.expect("GET /apps/chat", "", 200, `"banned":false`)
}

func TestAnEndpointsQueueIsShownAndPurgedWhateverItsName(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	api := bearer(t, c.URL(0), c.AdminKey())
	ann := c.Dial("ann@chat", nil)
	const odd = "~a?b#c%2F..@chat"
	must(t, ann.Post(t.Context(), odd, "say", []byte("hi"), client.Fallback("chat", "push", testTimeout)))
	must(t, ann.Post(t.Context(), "bob@chat", "say", nil))

	path := "/mailboxes/~" + url.PathEscape(odd)
	api.expect("GET "+path, "", 200, `"waiting":1`, `"from_endpoint":"ann","endpoint":"~a\?b#c%2F..","fallback":"chat/push"`)
	api.expect("GET /endpoints?search=bob", "", 200, `"state":"offline","sessions":0,"waiting":1`)
	api.expect("GET /mailboxes/chat/endpoints?limit=1", "", 200, `"app":"bob@chat"`, `"after":"bob"`)
	api.expect("GET /mailboxes/chat/endpoints?after=bob", "", 200, `^{"queues":\[{"app":"~a[^\]]*\]}`)
	api.expect("POST "+path+"/purge", `{"state":"waiting"}`, 200, `"count":1`)
	api.expect("GET /mailboxes/chat", "", 200, `"waiting":1`, `"endpoint":"bob"`)
}
