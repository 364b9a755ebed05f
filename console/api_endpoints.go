package console

import (
	"slices"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

// searchTime is how long a request goes on to fill its page. The leader looks through a
// limited number of endpoints for each answer, so a search may take many.
const searchTime = 1500 * time.Millisecond

type endpointQuery struct {
	App    string `query:"app" doc:"Only this app's."`
	Search string `query:"search" doc:"Text to find in NAME@APP."`
	State  string `query:"state" enum:"online,offline" doc:"Those that are reconnecting count as online."`
	After  string `query:"after" doc:"The after of the previous page."`
	Limit  int    `query:"limit" doc:"How many to give: 50 by default, and at most 1000."`
}

type endpointList struct {
	Endpoints []endpointSummary `json:"endpoints" doc:"In order of app, and then of name."`
	Online    int               `json:"online" doc:"How many endpoints of the app, or of all apps, are online. search and state do not affect it."`
	Offline   int               `json:"offline" doc:"Like online. It leaves out names that have messages and have never logged in."`
	After     string            `json:"after,omitempty" doc:"Absent on the last page. A page of a search may be short or empty, and still have it."`
}

type endpointSummary struct {
	admin.Endpoint
	OwnBan bool `json:"own_ban,omitempty" doc:"A ban names this endpoint, and not just its app."`
	Full   bool `json:"full,omitempty" doc:"Its queue has raised the alert mailbox_full."`
}

func (c *Console) listEndpoints(r *request, q endpointQuery) (endpointList, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return endpointList{}, err
	}
	list, began := endpointList{Endpoints: []endpointSummary{}, After: q.After}, time.Now()
	full := c.fullAddresses()
	for {
		page, err := r.admin.Endpoints(r.ctx, admin.EndpointQuery{
			App: q.App, Search: q.Search, State: q.State, After: list.After, Limit: size - len(list.Endpoints),
		})
		if err != nil {
			return endpointList{}, err
		}
		list.Online, list.Offline, list.After = page.Online, page.Offline, page.After
		for _, e := range page.Endpoints {
			list.Endpoints = append(list.Endpoints, endpointSummary{Endpoint: e, Full: slices.Contains(full, names.JoinAddress(e.Name, e.App))})
		}
		if list.After == "" || len(list.Endpoints) >= size || time.Since(began) > searchTime {
			return list, c.markOwnBans(r, list.Endpoints)
		}
	}
}

func (c *Console) markOwnBans(r *request, endpoints []endpointSummary) error {
	if !slices.ContainsFunc(endpoints, func(e endpointSummary) bool { return e.Banned }) {
		return nil
	}
	banned, err := c.readBannedNames(r)
	for i, e := range endpoints {
		endpoints[i].OwnBan = e.Banned && banned[names.JoinAddress(e.Name, e.App)]
	}
	return err
}

type endpointAddress struct {
	Address string `json:"address" doc:"NAME@APP."`
}

func (c *Console) kickEndpoint(r *request, in endpointAddress) (none, error) {
	return none{}, r.admin.KickEndpoint(r.ctx, in.Address)
}
