package cli

import (
	"fmt"
	"strings"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

// noteEmptySide warns if a side of the app's split has no instance, so that the other takes
// its share. For the side with the label, that may be a typing mistake.
func (c *cli) noteEmptySide(app admin.AppStatus) {
	if app.Split == nil {
		return
	}
	name, value, _ := strings.Cut(app.Split.Label, "=")
	labelled, others := 0, 0
	for _, in := range app.Instances {
		if in.Labels[name] == value {
			labelled++
		} else if !in.Standby {
			others++
		}
	}
	switch {
	case labelled == 0:
		c.notef("No instance of %s has the label %s. Until one does, the others get all calls.", app.Name, app.Split.Label)
	case others == 0 && app.Split.Percent < 100:
		c.notef("No active instance of %s lacks the label %s, so that gets all calls, and not %v%%.", app.Name, app.Split.Label, app.Split.Percent)
	}
}

// describeInstances fills the tables of "soe app show" that compare instances and labels.
func describeInstances(t *table, app admin.AppStatus) {
	if len(app.Instances) > 0 {
		t.row()
		t.row("INSTANCE", "SESSION", "CONNECTED", "IN FLIGHT", "WINDOW", "CALLS", "STREAMS", "ERRORS", "FAILURES", "P50", "P99", "STATE", "LABELS")
	}
	for _, i := range app.Instances {
		t.row(i.Sn, i.Session, i.Connected, i.InFlight, i.Window, i.Calls, i.Streams,
			i.Errors, i.Failures, quantile(i.Latency, 0.5), quantile(i.Latency, 0.99), instanceState(i), names.FormatLabels(i.Labels))
	}
	if len(app.Labels) > 0 {
		t.row()
		t.row("LABEL", "INSTANCES", "STANDBY", "SET ASIDE", "CALLS", "ERRORS", "FAILURES", "P50", "P99")
	}
	for _, l := range app.Labels {
		label := l.Name + "=" + l.Value
		if l.Value == "" {
			label = "no " + l.Name
		}
		t.row(label, l.Instances, l.Standby, l.SetAside, l.Calls, withShare(l.Errors, l.Calls), withShare(l.Failures, l.Calls),
			quantile(l.Latency, 0.5), quantile(l.Latency, 0.99))
	}
}

// instanceState says why an instance gets fewer calls than its peers, if it does.
func instanceState(i admin.InstanceStats) string {
	var states []string
	if !i.Connected {
		states = append(states, "detached")
	}
	if len(i.SetAside) > 0 {
		states = append(states, "set aside for "+servicesText(i.SetAside))
	}
	if i.Standby {
		states = append(states, "standby")
	}
	if i.Starting {
		states = append(states, "slow start")
	}
	if len(states) == 0 {
		return "active"
	}
	return strings.Join(states, "; ")
}

// withShare writes a count with its share of a total, since the sides of a split differ in size.
func withShare(n, total uint64) string {
	if n == 0 || total == 0 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%d (%.3g%%)", n, 100*float64(n)/float64(total))
}
