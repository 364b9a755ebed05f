package router

import (
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/router/internal/admin"
	"github.com/soe-router/soe/socket"
)

// reviewAlerts gives the alert monitor its readings, and logs and publishes what
// it has raised or cleared.
func (t *term) reviewAlerts() {
	state, backlogs := t.state(), map[string]int64{}
	for _, id := range t.mail.mailboxes.Apps() {
		if app := state.AppByID(id); app != nil {
			box := t.mail.mailboxes.Describe(id)
			backlogs[app.Name] = box.Messages - box.Parked - box.EndpointWaiting()
			for name, waiting := range t.mail.mailboxes.LongBacklogs(id) {
				backlogs[names.JoinAddress(name, app.Name)] = waiting
			}
		}
	}
	var b socket.Batch
	defer b.Flush()
	for _, alert := range t.alerts.Review(time.Now().UTC(), backlogs, t.scheduler.Queued()) {
		if alert.Raised {
			t.router.log.Warn("alert raised", "app", alert.App, "kind", alert.Kind, "detail", alert.Message)
		} else {
			t.router.log.Info("alert over", "app", alert.App, "kind", alert.Kind)
		}
		t.events.PublishAlert(&b, alert)
	}
}

// publishStats sends the term's statistics to the admins who asked for events.
func (t *term) publishStats() {
	if !t.events.HasSubscribers() {
		return
	}
	state := t.state()
	apps, total := t.scheduler.AllStats()
	for i := range apps {
		if app := state.App(apps[i].Name); app != nil {
			apps[i].Added = app.Added
			admin.CountEndpoints(&apps[i].Stats, state.Snapshot, app.ID)
			total.Endpoints += apps[i].Endpoints
			total.OfflineEndpoints += apps[i].OfflineEndpoints
		}
	}
	t.events.Publish(adminapi.Statistic{
		Time: time.Now().UTC(), Leader: t.router.cfg.Node, Term: t.number,
		Sessions: state.Counts().Sessions, Total: total, Apps: apps, Alerts: t.alerts.Raised(),
	})
}
