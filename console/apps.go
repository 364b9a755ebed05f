package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

// maxSeconds bounds a key's overlap and a ban's length at ten years.
const maxSeconds = 10 * 366 * 24 * 3600

// apps returns the registry in order of name.
func (c *Console) apps(ctx context.Context, session *admin.Client) ([]admin.AppStatus, error) {
	return c.registry.get(ctx, func() ([]admin.AppStatus, error) {
		began := time.Now()
		apps, err := session.Apps(ctx)
		if err == nil {
			c.figures.prune(apps, began)
		}
		return apps, err
	})
}

func registered(registry []admin.AppStatus, name string) bool {
	_, found := slices.BinarySearchFunc(registry, name, func(a admin.AppStatus, name string) int { return strings.Compare(a.Name, name) })
	return found
}

type appSummary struct {
	Name     string   `json:"name"`
	ID       uint16   `json:"id"`
	MayCall  []string `json:"may_call"`
	Banned   bool     `json:"banned"`
	Online   int      `json:"online" doc:"Connected sessions."`
	Queued   int      `json:"queued" doc:"Calls that wait in the router."`
	InFlight int      `json:"in_flight" doc:"Calls that are at an instance."`
	Recent   *rates   `json:"recent" doc:"Calls to the app over the last 10 s. Null if the figures are stale."`
}

func (c *Console) summarize(r *request, apps ...admin.AppStatus) ([]appSummary, error) {
	bans, err := c.blacklist(r)
	banned := make(map[string]bool)
	for _, ban := range bans {
		banned[ban.App] = true
	}
	out := make([]appSummary, len(apps))
	c.figures.look(time.Now(), func(recent recent) {
		for i, a := range apps {
			out[i] = appSummary{a.Name, a.ID, orEmpty(a.MayCall), banned[a.Name], a.Online, a.Queued, a.InFlight, recent.app(a.Name)}
		}
	})
	return out, err
}

func (c *Console) summaries(r *request) ([]appSummary, error) {
	apps, err := c.apps(r.ctx, r.admin)
	if err != nil {
		return nil, err
	}
	return c.summarize(r, apps...)
}

func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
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

var appOrders = map[string]func(appSummary) float32{
	"online": func(a appSummary) float32 { return float32(a.Online) },
	"queued": func(a appSummary) float32 { return float32(a.Queued) },
	"calls":  func(a appSummary) float32 { return a.Recent.orZero().Calls },
	"errors": func(a appSummary) float32 { return a.Recent.orZero().Errors },
	"p99":    func(a appSummary) float32 { return *cmp.Or(a.Recent.orZero().P99, new(float32)) },
}

func (c *Console) listApps(r *request, q appQuery) (appList, error) {
	apps, err := c.summaries(r)
	if err != nil {
		return appList{}, err
	}
	apps = slices.DeleteFunc(apps, func(a appSummary) bool { return !containsFold(a.Name, q.Search) })
	if figure := appOrders[q.Sort]; figure != nil {
		slices.SortStableFunc(apps, func(a, b appSummary) int { return cmp.Compare(figure(b), figure(a)) })
	}
	shown, err := page(apps, q.paging)
	return appList{shown, len(apps)}, err
}

type appName struct {
	Name string `path:"name" json:"-" doc:"Write the names . and .. after a ~."`
}

// An appDetail's counters run from when the present leader took over.
type appDetail struct {
	appSummary
	outcomes
	Time          time.Time           `json:"time" doc:"When the counters were read. They start again with each leader."`
	PreviousUntil time.Time           `json:"previous_until,omitzero" doc:"Until when the previous key works."`
	MessagesIn    uint64              `json:"messages_in"`
	MessagesOut   uint64              `json:"messages_out"`
	BytesIn       uint64              `json:"bytes_in"`
	BytesOut      uint64              `json:"bytes_out"`
	Invalid       uint64              `json:"invalid" doc:"Frames from the app that broke the protocol."`
	Services      []service           `json:"services"`
	Instances     []instance          `json:"instances"`
	Callers       []admin.CallerStats `json:"callers"`
}

type outcomes struct {
	Calls  uint64            `json:"calls"`
	Errors map[string]uint64 `json:"errors" doc:"By code. A provider's own are under provider."`
	P50    *float32          `json:"p50_ms"`
	P99    *float32          `json:"p99_ms"`
}

func outcomesOf(o admin.Outcomes) outcomes {
	if o.Errors == nil {
		o.Errors = map[string]uint64{}
	}
	t := tallyOf(o)
	return outcomes{o.Calls, o.Errors, positive(t.quantile(0.5)), positive(t.quantile(0.99))}
}

type service struct {
	Name string `json:"name"`
	outcomes
}

type instance struct {
	admin.InstanceStats
	Details *admin.Session `json:"details,omitempty" doc:"Absent if the session has just ended."`
}

func (c *Console) getApp(r *request, in appName) (appDetail, error) {
	a, err := r.admin.App(r.ctx, in.Name)
	if err != nil {
		return appDetail{}, err
	}
	out := appDetail{
		outcomes: outcomesOf(a.Outcomes), Time: time.Now().UTC(), Invalid: a.Invalid,
		MessagesIn: a.MessagesIn, MessagesOut: a.MessagesOut, BytesIn: a.BytesIn, BytesOut: a.BytesOut,
		Services: []service{}, Callers: orEmpty(a.Callers),
	}
	if a.PreviousUntil.After(out.Time) {
		out.PreviousUntil = a.PreviousUntil
	}
	for _, s := range a.Services {
		out.Services = append(out.Services, service{s.Name, outcomesOf(s.Outcomes)})
	}
	summaries, err := c.summarize(r, a)
	if out.appSummary = summaries[0]; err == nil {
		out.Instances, err = instancesOf(r, a)
	}
	return out, err
}

// instancesOf reads only the pages of sessions that hold an instance, since an
// app can have thousands of consumers beside them.
func instancesOf(r *request, a admin.AppStatus) ([]instance, error) {
	instances := []instance{}
	var sessions []admin.Session
	slices.SortFunc(a.Instances, func(x, y admin.InstanceStats) int { return cmp.Compare(x.Session, y.Session) })
	for _, stats := range a.Instances {
		if len(sessions) == 0 || sessions[len(sessions)-1].ID < stats.Session {
			found, err := r.admin.SessionPage(r.ctx, admin.SessionQuery{App: a.Name, After: stats.Session - 1, Limit: 255})
			if err != nil {
				return nil, err
			}
			sessions = found.Sessions
		}
		in := instance{InstanceStats: stats}
		if i := slices.IndexFunc(sessions, func(s admin.Session) bool { return s.ID == stats.Session }); i >= 0 {
			in.Details = &sessions[i]
		}
		instances = append(instances, in)
	}
	slices.SortFunc(instances, func(x, y instance) int { return cmp.Compare(x.Sn, y.Sn) })
	return instances, nil
}

type newApp struct {
	Name    string   `json:"name"`
	MayCall []string `json:"may_call,omitempty" doc:"Entries such as billing, billing/invoice.* or *."`
}

type issuedKey struct {
	Name        string `json:"name"`
	ID          uint16 `json:"id,omitempty"`
	Key         string `json:"key" doc:"The cluster does not keep it, so it cannot be asked for again."`
	Unconfirmed bool   `json:"unconfirmed,omitempty" doc:"The leader was lost, and the key may or may not have been set."`
}

// issued hands over a key even if it is in doubt, or it could be set and known to nobody.
func issued(app admin.App, key string, err error) (issuedKey, error) {
	if key != "" && errors.Is(err, client.ErrOutcomeUnknown) {
		return issuedKey{app.Name, app.ID, key, true}, nil
	}
	return issuedKey{app.Name, app.ID, key, false}, err
}

func (c *Console) createApp(r *request, in newApp) (issuedKey, error) {
	return issued(r.admin.AddApp(r.ctx, in.Name, in.MayCall...))
}

type appChange struct {
	appName
	MayCall []string `json:"may_call" doc:"Replaces the whole list."`
}

func (c *Console) updateApp(r *request, in appChange) (none, error) {
	if in.MayCall == nil {
		return none{}, badRequest("may_call is missing; [] lets the app call nothing")
	}
	_, err := r.admin.UpdateApp(r.ctx, admin.App{Name: in.Name, MayCall: in.MayCall})
	return none{}, err
}

type rotation struct {
	appName
	Overlap int `json:"overlap_seconds,omitempty" doc:"How much longer the old key works. With 0 its sessions end at once."`
}

func (c *Console) rotateKey(r *request, in rotation) (issuedKey, error) {
	if err := inRange("overlap_seconds", in.Overlap, maxSeconds); err != nil {
		return issuedKey{}, err
	}
	return issued(r.admin.RotateKey(r.ctx, in.Name, time.Duration(in.Overlap)*time.Second))
}

func (c *Console) removeApp(r *request, in appName) (none, error) {
	return none{}, r.admin.RemoveApp(r.ctx, in.Name)
}

func inRange(name string, n, most int) error {
	if n < 0 || n > most {
		return badRequest("%s is %d; use 0 to %d", name, n, most)
	}
	return nil
}
