package router

import (
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/router/internal/admin"
	"github.com/soe-router/soe/router/internal/alerts"
	"github.com/soe-router/soe/socket"
)

// reviewAlerts gives the alert monitor its readings, and logs and publishes what
// it has raised or cleared.
func (t *term) reviewAlerts() {
	readings := alerts.Readings{Queued: t.scheduler.Queued(), Dispatchers: t.admin.DispatcherWarnings()}
	readings.Backlogs, readings.Mailboxes = t.readMailboxes()
	var b socket.Batch
	defer b.Flush()
	for _, alert := range t.alerts.Review(time.Now().UTC(), readings) {
		if alert.Raised {
			t.router.log.Warn("alert raised", "app", alert.App, "kind", alert.Kind, "detail", alert.Message)
		} else {
			t.router.log.Info("alert over", "app", alert.App, "kind", alert.Kind)
		}
		t.events.PublishAlert(&b, alert)
	}
}

// readMailboxes returns the Backlogs and the Mailboxes of alerts.Readings.
func (t *term) readMailboxes() (backlogs map[string]int64, boxes map[string]mailbox.Summary) {
	state, mail := t.state(), t.mail.mailboxes
	backlogs, boxes = map[string]int64{}, map[string]mailbox.Summary{}
	for _, id := range mail.Apps() {
		if app := state.AppByID(id); app != nil {
			box := mail.Describe(id)
			boxes[app.Name], backlogs[app.Name] = box, box.Messages-box.Parked-box.EndpointWaiting()
			for name, waiting := range mail.LongBacklogs(id) {
				backlogs[names.JoinAddress(name, app.Name)] = waiting
			}
		}
	}
	for _, address := range t.alerts.RefusingEndpoints() {
		endpoint, name := names.SplitAddress(address)
		if app := state.App(name); app != nil {
			boxes[address], _ = mail.DescribeEndpoint(app.ID, endpoint) // damage stops the node
		}
	}
	return backlogs, boxes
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
