package admin_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/soetest"
)

// endpointPages lists all pages of the query, as "name@app:state" with a bar after each page.
func endpointPages(t *testing.T, a *admin.Client, query admin.EndpointQuery) (text string) {
	t.Helper()
	for more := true; more; more = query.After != "" {
		page, err := a.Endpoints(t.Context(), query)
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range page.Endpoints {
			text += fmt.Sprintf("%s@%s:%s ", e.Name, e.App, e.State)
		}
		text, query.After = text+"| ", page.After
	}
	return text
}

func TestEndpointsAreListedSearchedAndKicked(t *testing.T) {
	t.Parallel()
	c, start := soetest.NewNode(t), time.Now()
	a, ctx := c.Admin(), t.Context()
	c.Dial("ann@chat", nil)
	c.Dial("Shop1@till", nil)
	_ = c.Dial("shop2@till", nil).Close()
	c.Dial("till", nil)
	if err := a.ChangeBans(ctx, []admin.Ban{{App: "shop2@till"}}, nil); err != nil {
		t.Fatal(err)
	}

	for query, want := range map[admin.EndpointQuery]string{
		{}:                              "ann@chat:online Shop1@till:online shop2@till:offline | ",
		{Limit: 1}:                      "ann@chat:online | Shop1@till:online | shop2@till:offline | ",
		{Search: "SHOP"}:                "Shop1@till:online shop2@till:offline | ",
		{App: "till", State: "offline"}: "shop2@till:offline | ",
		{Limit: 2, State: "online"}:     "ann@chat:online Shop1@till:online | ",
	} {
		if got := endpointPages(t, a, query); got != want {
			t.Errorf("%+v: got %q, want %q", query, got, want)
		}
	}
	page, err := a.Endpoints(ctx, admin.EndpointQuery{App: "till"})
	if err != nil {
		t.Fatal(err)
	}
	online, offline := page.Endpoints[0], page.Endpoints[1]
	if page.Online != 1 || page.Offline != 1 || online.Node == "" || online.Sessions != 1 || online.Banned ||
		online.LastSeen.Before(online.Since) || online.KeyExpires.Before(start) || !offline.Banned || offline.LastSeen.Before(online.Since) {
		t.Errorf("got %+v", page)
	}
	if status, err := a.App(ctx, "till"); err != nil || status.Endpoints != 1 || status.OfflineEndpoints != 1 {
		t.Errorf("got %+v, %v", status.Stats, err)
	}
	for query, want := range map[admin.SessionQuery]string{
		{App: "Shop1@till"}: "Shop1", {Search: "ann@"}: "ann", {App: "till", WithoutEndpoints: true}: "",
	} {
		if sessions, err := a.Sessions(ctx, query); err != nil || len(sessions) != 1 || sessions[0].Endpoint != want {
			t.Errorf("%+v: got %+v, %v", query, sessions, err)
		}
	}

	if err := a.KickEndpoint(ctx, "ann@chat"); err != nil {
		t.Fatal(err)
	}
	if audit, err := a.Audit(ctx); err != nil || audit[len(audit)-1].Target != "ann@chat" {
		t.Errorf("got %+v, %v", audit, err)
	}
	for address, want := range map[string]error{"shop2@till": client.ErrNotFound, "a@nowhere": client.ErrNotFound, "till": client.ErrBadRequest} {
		if err := a.KickEndpoint(ctx, address); !errors.Is(err, want) {
			t.Errorf("kicking %s: got %v, want %v", address, err, want)
		}
	}
	for _, query := range []admin.EndpointQuery{{State: "away"}, {After: "till"}, {Limit: -1}} {
		if _, err := a.Endpoints(ctx, query); !errors.Is(err, client.ErrBadRequest) {
			t.Errorf("%+v: got %v", query, err)
		}
	}
}

func TestNamesThatOnlyHaveMessagesAreListedToo(t *testing.T) {
	t.Parallel()
	c := soetest.NewNode(t)
	_ = c.Dial("b@till", nil).Close()
	c.Dial("d@till", nil)
	office := c.Dial("office", nil)
	for _, name := range []string{"e", "b", "a", "c", "a"} {
		if err := office.Post(t.Context(), name+"@till", "price", nil); err != nil {
			t.Fatal(err)
		}
	}
	want := "a@till:offline b@till:offline | c@till:offline d@till:online | e@till:offline | "
	if got := endpointPages(t, c.Admin(), admin.EndpointQuery{Limit: 2}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	page, err := c.Admin().Endpoints(t.Context(), admin.EndpointQuery{Search: "a@"})
	if err != nil || len(page.Endpoints) != 1 || page.Endpoints[0].Waiting != 2 || !page.Endpoints[0].LastSeen.IsZero() {
		t.Errorf("got %+v, %v", page, err)
	}
}
