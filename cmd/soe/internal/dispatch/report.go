package dispatch

import (
	"context"
	"strings"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/control"
)

// reportAll tells the leader and the log how things stand, each second until
// ctx ends. Logging from here keeps a stream of bad messages from flooding the log.
func (d *dispatcher) reportAll(ctx context.Context) {
	var last adminapi.Report
	for ticks := time.Tick(adminapi.ReportInterval); ctx.Err() == nil; {
		r := d.figures.report(d.backlogs(ctx), time.Now())
		d.logChanges(last, r)
		d.send(r)
		last = r
		select {
		case <-ctx.Done():
		case <-ticks:
		}
	}
	r := d.figures.report(nil, time.Now())
	d.logInvalid(last, r)
	d.send(adminapi.Report{Stopping: true})
}

func (d *dispatcher) backlogs(ctx context.Context) map[string]client.Backlog {
	ctx, cancel := context.WithTimeout(ctx, adminapi.ReportInterval)
	defer cancel()
	backlogs := map[string]client.Backlog{}
	for _, app := range d.figures.apps() {
		if b, err := d.Client.Backlog(ctx, app); err == nil {
			backlogs[app] = b
		}
	}
	return backlogs
}

// send is not cut short by a stop, so that the last report is the last to arrive.
func (d *dispatcher) send(r adminapi.Report) {
	r.Name, r.Source = clip(d.Name, maxText), clip(d.Source.String(), maxText)
	if d.Script != nil {
		s := d.Script.Status()
		r.Script = &adminapi.ScriptStatus{Name: s.Name, Loaded: s.Loaded.UTC(), Refused: clip(s.Refused, maxText)}
	}
	ctx, cancel := context.WithTimeout(context.Background(), adminapi.ReportInterval)
	defer cancel()
	if _, err := control.Request(ctx, d.Client, adminapi.OpReport, r); err != nil {
		d.Logger.Debug("cannot report to the leader", "error", err)
	}
}

func (d *dispatcher) logChanges(last, r adminapi.Report) {
	d.logInvalid(last, r)
	switch {
	case r.Paused != "" && kind(r.Paused) != kind(last.Paused):
		d.Logger.Warn("paused", "reason", r.Paused)
	case r.Paused == "" && last.Paused != "":
		d.Logger.Info("no longer paused")
	}
	switch {
	case r.SourceError != "" && last.SourceError == "":
		d.Logger.Warn("the source fails, and is tried again", "error", r.SourceError)
	case r.SourceError == "" && last.SourceError != "":
		d.Logger.Info("the source works again")
	}
}

// kind leaves out a reason's details, which change at each attempt.
func kind(reason string) string {
	code, _, _ := strings.Cut(reason, ":")
	return code
}

func (d *dispatcher) logInvalid(last, r adminapi.Report) {
	if r.Invalid > last.Invalid {
		d.Logger.Warn("set invalid messages aside", "count", r.Invalid-last.Invalid, "last", r.LastInvalid, "file", d.InvalidPath)
	}
}
