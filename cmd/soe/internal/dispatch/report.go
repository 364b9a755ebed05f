package dispatch

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/excerpt"
	"github.com/soe-router/soe/internal/session"
)

// reportLoop reports to the leader and to the log each second, until ctx ends. Logging
// from here keeps a stream of bad messages from flooding the log.
func (d *dispatcher) reportLoop(ctx context.Context) {
	var last adminapi.Report
	for ticks := time.Tick(adminapi.ReportInterval); ctx.Err() == nil; {
		r := d.stats.report(d.backlogs(ctx), time.Now())
		d.logChanges(last, r)
		d.send(r)
		last = r
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
	r := d.stats.report(nil, time.Now())
	d.logInvalid(last, r)
	r.Stopping = true
	d.send(r)
}

// backlogs asks for the mailbox backlog of each target. It leaves out those that it
// cannot get in time.
func (d *dispatcher) backlogs(ctx context.Context) map[string]client.Backlog {
	ctx, cancel := context.WithTimeout(ctx, adminapi.ReportInterval)
	defer cancel()
	backlogs := map[string]client.Backlog{}
	for _, app := range d.stats.apps() {
		if b, err := d.Client.Backlog(ctx, app); err == nil {
			backlogs[app] = b
		}
	}
	return backlogs
}

// send delivers a report to the leader. A stop does not cancel it, so the final report
// is the last to arrive.
func (d *dispatcher) send(r adminapi.Report) {
	if d.unlisted {
		return
	}
	r.Name, r.Source = excerpt.Shorten(d.Name, maxReportText), excerpt.Shorten(d.Source.String(), maxReportText)
	if d.Script != nil {
		s := d.Script.Status()
		r.Script = &adminapi.ScriptStatus{Name: s.Name, Loaded: s.Loaded.UTC(), Refused: excerpt.Shorten(s.Refused, maxReportText)}
	}
	ctx, cancel := context.WithTimeout(context.Background(), adminapi.ReportInterval)
	defer cancel()
	switch _, err := session.Of(d.Client).Request(ctx, adminapi.OpReport, r); {
	case errors.Is(err, client.ErrNotAuthorized):
		d.unlisted = true
		d.Logger.Info("the console will not show this dispatcher, which works all the same", "reason", err)
	case err != nil:
		d.Logger.Debug("cannot report to the leader", "error", err)
	}
}

// logChanges logs what differs between two consecutive reports.
func (d *dispatcher) logChanges(last, r adminapi.Report) {
	d.logInvalid(last, r)
	switch {
	case r.Paused != "" && reasonCode(r.Paused) != reasonCode(last.Paused):
		d.Logger.Warn("paused", "reason", r.Paused)
	case r.Paused == "" && last.Paused != "":
		d.Logger.Info("no longer paused")
	}
	if held := heldUpApps(r); r.Paused == "" && len(held) > 0 && len(heldUpApps(last)) == 0 {
		d.Logger.Warn("a mailbox is full, so its messages wait in the buffer while the others go on", "apps", strings.Join(held, ","))
	}
	switch {
	case r.SourceError != "" && last.SourceError == "":
		d.Logger.Warn("the source fails, and is tried again", "error", r.SourceError)
	case r.SourceError == "" && last.SourceError != "":
		d.Logger.Info("the source works again")
	}
}

// heldUpApps returns the apps whose posts were refused lately.
func heldUpApps(r adminapi.Report) (apps []string) {
	for _, feed := range r.Feeds {
		if feed.Risk == adminapi.RiskPaused {
			apps = append(apps, feed.App)
		}
	}
	return apps
}

// reasonCode returns a reason without its details, which change at each attempt.
func reasonCode(reason string) string {
	code, _, _ := strings.Cut(reason, ":")
	return code
}

func (d *dispatcher) logInvalid(last, r adminapi.Report) {
	if r.Invalid > last.Invalid {
		d.Logger.Warn("set invalid messages aside", "count", r.Invalid-last.Invalid, "last", r.LastInvalid, "file", d.InvalidPath)
	}
}
