package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/console/internal/stats"
)

type appName struct {
	Name string `path:"name" json:"-" doc:"Write the names . and .. after a ~."`
}

// An appDetail describes one app. Its counters run from when the present leader took over.
type appDetail struct {
	appSummary
	outcomes
	Time           time.Time           `json:"time" doc:"When the counters were read. They start again with each leader."`
	Version        uint64              `json:"version,omitempty" doc:"For if_version. It is absent until every node has been upgraded from the first release."`
	PreviousUntil  time.Time           `json:"previous_until,omitzero" doc:"Until when the previous key works."`
	MessagesIn     uint64              `json:"messages_in"`
	MessagesOut    uint64              `json:"messages_out"`
	BytesIn        uint64              `json:"bytes_in"`
	BytesOut       uint64              `json:"bytes_out"`
	StreamBytesIn  uint64              `json:"stream_bytes_in" doc:"Received on streams, as their caller or their provider."`
	StreamBytesOut uint64              `json:"stream_bytes_out"`
	Invalid        uint64              `json:"invalid" doc:"Frames from the app that broke the protocol."`
	Waiting        int64               `json:"waiting" doc:"The messages that wait in its mailbox."`
	Parked         int64               `json:"parked" doc:"The messages that are parked there."`
	MailboxFull    bool                `json:"mailbox_full,omitempty"`
	Services       []service           `json:"services"`
	Instances      []instance          `json:"instances"`
	Labels         []label             `json:"labels" doc:"The instances added up by label, with those that have left."`
	Callers        []admin.CallerStats `json:"callers"`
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
	return outcomes{o.Calls, o.Errors, stats.Quantile(o.Latency, 0.5), stats.Quantile(o.Latency, 0.99)}
}

type service struct {
	Name       string `json:"name"`
	NoProvider bool   `json:"no_provider,omitempty" doc:"No instance or endpoint provides it now."`
	outcomes
}

type instance struct {
	admin.InstanceStats
	P50     *float32       `json:"p50_ms"`
	P99     *float32       `json:"p99_ms"`
	Details *admin.Session `json:"details,omitempty" doc:"Absent if the session has just ended."`
}

type label struct {
	admin.LabelStats
	P50 *float32 `json:"p50_ms"`
	P99 *float32 `json:"p99_ms"`
}

func (c *Console) getApp(r *request, in appName) (appDetail, error) {
	a, err := r.admin.App(r.ctx, in.Name)
	if err != nil {
		return appDetail{}, err
	}
	out := appDetail{
		outcomes: outcomesOf(a.Outcomes), Time: time.Now().UTC(), Version: a.Version, Invalid: a.Invalid,
		MessagesIn: a.MessagesIn, MessagesOut: a.MessagesOut, BytesIn: a.BytesIn, BytesOut: a.BytesOut,
		StreamBytesIn: a.StreamBytesIn, StreamBytesOut: a.StreamBytesOut,
		Services: []service{}, Labels: []label{}, Callers: orEmpty(a.Callers),
	}
	if a.PreviousUntil.After(out.Time) {
		out.PreviousUntil = a.PreviousUntil
	}
	for _, s := range a.Services {
		out.Services = append(out.Services, service{s.Name, s.NoProvider, outcomesOf(s.Outcomes)})
	}
	for _, l := range a.Labels {
		out.Labels = append(out.Labels, label{l, stats.Quantile(l.Latency, 0.5), stats.Quantile(l.Latency, 0.99)})
	}
	summaries, err := c.summarize(r, a)
	if err != nil {
		return appDetail{}, err
	}
	out.appSummary = summaries[0]
	box, err := r.admin.Mailbox(r.ctx, in.Name)
	if err != nil {
		return appDetail{}, err
	}
	out.Waiting, out.Parked, out.MailboxFull = box.Waiting, box.Parked, box.Full
	out.Instances, err = instancesOf(r, a)
	return out, err
}

// instancesOf returns an app's instances with their sessions. It reads only the
// pages that hold an instance, since an older leader also lists the thousands of
// other sessions that an app can have.
func instancesOf(r *request, a admin.AppStatus) ([]instance, error) {
	instances := []instance{}
	var sessions []admin.Session
	slices.SortFunc(a.Instances, func(x, y admin.InstanceStats) int { return cmp.Compare(x.Session, y.Session) })
	for _, counters := range a.Instances {
		if len(sessions) == 0 || sessions[len(sessions)-1].ID < counters.Session {
			found, err := r.admin.SessionPage(r.listContext(), admin.SessionQuery{App: a.Name, Instances: true, After: counters.Session - 1, Limit: 255})
			if err != nil {
				return nil, err
			}
			sessions = found.Sessions
		}
		in := instance{InstanceStats: counters, P50: stats.Quantile(counters.Latency, 0.5), P99: stats.Quantile(counters.Latency, 0.99)}
		if i := slices.IndexFunc(sessions, func(s admin.Session) bool { return s.ID == counters.Session }); i >= 0 {
			in.Details = &sessions[i]
		}
		instances = append(instances, in)
	}
	slices.SortFunc(instances, func(x, y instance) int { return cmp.Compare(x.Sn, y.Sn) })
	return instances, nil
}
