package console

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console/internal/stats"
)

// readRegistry returns all apps, sorted by name. Each fresh read also prunes the
// statistics of apps that have been removed.
func (c *Console) readRegistry(ctx context.Context, session *admin.Client) ([]admin.AppStatus, error) {
	return c.registry.get(ctx, func() ([]admin.AppStatus, error) {
		began := time.Now()
		apps, err := session.Apps(ctx)
		if err == nil {
			c.stats.Prune(apps, began)
		}
		return apps, err
	})
}

type appSummary struct {
	Name     string       `json:"name"`
	ID       uint16       `json:"id"`
	MayCall  []string     `json:"may_call"`
	Banned   bool         `json:"banned"`
	Online   int          `json:"online" doc:"Connected sessions."`
	Queued   int          `json:"queued" doc:"Calls that wait in the router."`
	InFlight int          `json:"in_flight" doc:"Calls that are at an instance."`
	Recent   *stats.Rates `json:"recent" doc:"Calls to the app over the last 10 s. Null if the figures are stale."`
}

// summarize adds to each app whether it is banned, and its current rates.
func (c *Console) summarize(r *request, apps ...admin.AppStatus) ([]appSummary, error) {
	bans, err := c.readBans(r)
	if err != nil {
		return nil, err
	}
	banned := make(map[string]bool)
	for _, ban := range bans {
		banned[ban.App] = true
	}
	now := time.Now()
	summaries := make([]appSummary, len(apps))
	for i, a := range apps {
		summaries[i] = appSummary{
			Name: a.Name, ID: a.ID, MayCall: orEmpty(a.MayCall), Banned: banned[a.Name],
			Online: a.Online, Queued: a.Queued, InFlight: a.InFlight, Recent: c.stats.RatesOf(now, a.Name),
		}
	}
	return summaries, nil
}

func (c *Console) summarizeAll(r *request) ([]appSummary, error) {
	apps, err := c.readRegistry(r.ctx, r.admin)
	if err != nil {
		return nil, err
	}
	return c.summarize(r, apps...)
}

type appQuery struct {
	Search string `query:"search" doc:"Text to find in the name."`
	Sort   string `query:"sort" enum:"name,online,calls,errors,p99,queued" doc:"Figures sort with the largest first."`
	paging
}

type appList struct {
	Apps  []appSummary `json:"apps"`
	Total int          `json:"total" doc:"How many match."`
}

// appSortKeys has the value that each choice of appQuery.Sort orders by, except
// for the name, by which the registry is already sorted.
var appSortKeys = map[string]func(appSummary) float32{
	"online": func(a appSummary) float32 { return float32(a.Online) },
	"queued": func(a appSummary) float32 { return float32(a.Queued) },
	"calls":  func(a appSummary) float32 { return a.Recent.OrZero().Calls },
	"errors": func(a appSummary) float32 { return a.Recent.OrZero().Errors },
	"p99":    func(a appSummary) float32 { return *cmp.Or(a.Recent.OrZero().P99, new(float32)) },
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
	return appList{shown, len(apps)}, err
}
