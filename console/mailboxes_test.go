package console_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/soetest"
)

func TestAPageOfMessagesIsWholeEvenIfItTakesSeveralAnswers(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	c.AddApp("mail")
	shop := c.Dial("shop", nil)
	for range 60 {
		must(t, shop.Post(t.Context(), "mail", "send", nil, client.Header("filler", strings.Repeat("x", 15_000))))
	}
	api := bearer(t, c.URL(0), c.AdminKey())
	api.expect("GET /mailboxes/mail?offset=5", "", http.StatusOK, `"messages":\[\{"id":6,`, `"id":55,[^{]*\],"cursor"`)
}

func TestOnlyAnAdminGetsTheContentOfAMessage(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t, withViewer)
	c.AddApp("mail")
	must(t, c.Dial("shop", nil).Post(t.Context(), "mail", "send", []byte("secret"), client.Header("card", "secret"), client.OrderKey("secret")))
	api := bearer(t, c.URL(0), c.AdminKey())
	api.await("/mailboxes/mail", `"provider":"none"`, `"as_of"`)
	api.expect("GET /mailboxes/mail/messages/1?parked=true", "", http.StatusOK, `"payload":"c2VjcmV0"`, `"card":"secret"`)
	api.expect("GET /mailboxes/mail/messages/2", "", http.StatusNotFound)
	api.expect("GET /mailboxes/mail?offset=1", "", http.StatusOK, `"messages":\[\]`)
	api.expect("GET /mailboxes/mail?offset=100001", "", http.StatusBadRequest)
	a := bearer(t, c.URL(0), viewerKey).expect("GET /mailboxes/mail/messages/1", "", http.StatusOK, `"size":6`)
	if strings.Contains(a.body, "secret") || strings.Contains(a.body, "payload") {
		t.Errorf("a viewer got %s", a.body)
	}
}
