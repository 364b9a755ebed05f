package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console/internal/stats"
)

// readRegistry returns all apps in brief, sorted by name. Each fresh read also prunes
// the statistics of apps that have been removed.
func (c *Console) readRegistry(ctx context.Context, session *admin.Client) ([]admin.AppStatus, error) {
	return c.registry.get(ctx, func() ([]admin.AppStatus, error) {
		began := time.Now()
		apps, err := session.AppsInBrief(ctx)
		if err == nil {
			c.stats.Prune(apps, began)
		}
		return apps, err
	})
}

type appSummary struct {
	Name             string       `json:"name"`
	ID               uint16       `json:"id"`
	MayCall          []string     `json:"may_call"`
	MoreMayCall      int          `json:"more_may_call,omitempty" doc:"How many entries brief has left out of may_call."`
	Split            *admin.Split `json:"split,omitempty" doc:"Absent if it has none."`
	Banned           bool         `json:"banned"`
	Online           int          `json:"online" doc:"Connected sessions."`
	Endpoints        int          `json:"endpoints" doc:"Endpoints that are online."`
	OfflineEndpoints int          `json:"offline_endpoints" doc:"The other endpoints that have logged in."`
	Queued           int          `json:"queued" doc:"Calls that wait in the router."`
	InFlight         int          `json:"in_flight" doc:"Calls that are at an instance."`
	Streams          int          `json:"streams" doc:"Streams that are open at its instances."`
	Recent           *stats.Rates `json:"recent" doc:"Calls to the app over the last 10 s. Null if the figures are stale."`
}

// summarize adds to each app whether it is banned, and its current rates.
func (c *Console) summarize(r *request, apps ...admin.AppStatus) ([]appSummary, error) {
	banned, err := c.readBannedNames(r)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	summaries := make([]appSummary, len(apps))
	for i, a := range apps {
		c.stats.NoteAdded(a.Name, a.Added)
		summaries[i] = appSummary{
			Name: a.Name, ID: a.ID, MayCall: orEmpty(a.MayCall), MoreMayCall: a.MoreMayCall, Split: a.Split, Banned: banned[a.Name],
			Online: a.Online, Queued: a.Queued, InFlight: a.InFlight, Streams: a.Streams, Recent: c.stats.RatesOf(now, a.Name),
			Endpoints: a.Endpoints, OfflineEndpoints: a.OfflineEndpoints,
		}
	}
	return summaries, nil
}

func (c *Console) summarizeAll(r *request) ([]appSummary, error) {
	apps, err := c.readRegistry(r.listContext(), r.admin)
	if err != nil {
		return nil, err
	}
	return c.summarize(r, apps...)
}

// brevity is embedded in the input of a route that returns summaries of many apps.
type brevity struct {
	Brief bool `query:"brief" doc:"Give only the first few entries of each may_call."`
}

// complete reads what the registry's summaries leave out, unless brief ones were asked
// for. It drops the apps that have been removed meanwhile.
func (b brevity) complete(r *request, apps []appSummary) ([]appSummary, error) {
	completed := []appSummary{}
	for _, a := range apps {
		if a.MoreMayCall > 0 && !b.Brief {
			whole, err := r.admin.App(r.listContext(), a.Name)
			if errors.Is(err, client.ErrNotFound) {
				continue
			} else if err != nil {
				return nil, err
			}
			a.MayCall, a.MoreMayCall = orEmpty(whole.MayCall), 0
		}
		completed = append(completed, a)
	}
	return completed, nil
}

type appQuery struct {
	Search string `query:"search" doc:"Text to find in the name."`
	Sort   string `query:"sort" enum:"name,online,calls,errors,p99,queued,streams,endpoints" doc:"Figures sort with the largest first."`
	brevity
	paging
}

type appList struct {
	Apps  []appSummary `json:"apps"`
	Total int          `json:"total" doc:"How many match."`
}

// appSortKeys has the value that each choice of appQuery.Sort orders by, except
// for the name, by which the registry is already sorted.
var appSortKeys = map[string]func(appSummary) float32{
	"online":    func(a appSummary) float32 { return float32(a.Online) },
	"queued":    func(a appSummary) float32 { return float32(a.Queued) },
	"streams":   func(a appSummary) float32 { return float32(a.Streams) },
	"endpoints": func(a appSummary) float32 { return float32(a.Endpoints) },
	"calls":     func(a appSummary) float32 { return a.Recent.OrZero().Calls },
	"errors":    func(a appSummary) float32 { return a.Recent.OrZero().Errors },
	"p99":       func(a appSummary) float32 { return *cmp.Or(a.Recent.OrZero().P99, new(float32)) },
}

func (c *Console) listApps(r *request, q appQuery) (appList, error) {
	apps, err := c.summarizeAll(r)
	if err != nil {
		return appList{}, err
	}
	apps = slices.DeleteFunc(apps, func(a appSummary) bool { return !containsFold(a.Name, q.Search) })
	if sortKey := appSortKeys[q.Sort]; sortKey != nil {
		slices.SortStableFunc(apps, func(a, b appSummary) int { return cmp.Compare(sortKey(b), sortKey(a)) })
	}
	shown, err := pageOf(apps, q.paging)
	if err != nil {
		return appList{}, err
	}
	shown, err = q.complete(r, shown)
	return appList{shown, len(apps)}, err
}
