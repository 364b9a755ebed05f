package console

import (
	"net/netip"

	"github.com/soe-router/soe/client/admin"
)

type sessionQuery struct {
	App              string `query:"app" doc:"Only this app's, or with NAME@APP this endpoint's."`
	WithoutEndpoints bool   `query:"without_endpoints" doc:"Leave out the sessions of endpoints."`
	CIDR             string `query:"cidr" doc:"Only those that a ban of this address or range would cut."`
	Search           string `query:"search" doc:"Text to find in the app, endpoint, name, SDK, address or id. A range is taken as cidr."`
	Closed           bool   `query:"closed" doc:"List the last 1000 connections that closed under this leader instead, newest first."`
	After            uint64 `query:"after" doc:"The last id of the page before. It does not apply to closed."`
	Offset           int    `query:"offset" doc:"How many entries to skip. It applies only to closed."`
	Limit            int    `query:"limit" doc:"How many to give: 50 by default, and at most 1000."`
}

func (c *Console) listSessions(r *request, q sessionQuery) (admin.SessionPage, error) {
	size, err := pageSize(q.Limit)
	if err != nil {
		return admin.SessionPage{}, err
	}
	if _, err := netip.ParsePrefix(q.Search); err == nil && q.CIDR == "" {
		q.CIDR, q.Search = q.Search, ""
	}
	query := admin.SessionQuery{App: q.App, WithoutEndpoints: q.WithoutEndpoints, CIDR: q.CIDR, Search: q.Search, Closed: q.Closed, After: q.After, Limit: size}
	if !q.Closed {
		return r.admin.SessionPage(r.ctx, query)
	}
	all, err := r.admin.Sessions(r.listContext(), query)
	if err != nil {
		return admin.SessionPage{}, err
	}
	shown, err := pageOf(all, paging{q.Offset, size})
	return admin.SessionPage{Sessions: shown, Total: len(all), More: q.Offset+len(shown) < len(all)}, err
}

type sessionID struct {
	ID uint64 `path:"id" json:"-"`
}

func (c *Console) kick(r *request, in sessionID) (none, error) {
	return none{}, r.admin.Kick(r.ctx, in.ID)
}
