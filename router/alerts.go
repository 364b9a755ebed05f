package router

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/socket"
)

const (
	// The backlog alert is raised at so many waiting messages. It is over a little
	// below, so that it does not flicker.
	backlogAlert, backlogOver = 20_000, 18_000
	// queueLooks in a row, a second apart, must find calls waiting for an app.
	queueLooks = 10
)

type alertKey struct{ app, kind string }

// alerts are a term's own: a new leader raises again those that still hold.
type alerts struct {
	looks map[string]int // by app; only reviewAlerts uses it

	mu     sync.Mutex
	active map[alertKey]adminapi.Alert // replaced, never changed
}

func (a *alerts) current() map[alertKey]adminapi.Alert {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.active
}

func (a *alerts) raised() []adminapi.Alert {
	return slices.SortedFunc(maps.Values(a.current()), func(x, y adminapi.Alert) int {
		return cmp.Or(cmp.Compare(x.App, y.App), cmp.Compare(x.Kind, y.Kind))
	})
}

func (t *term) reviewAlerts() {
	a, now := &t.mail.alerts, time.Now().UTC()
	old, next := a.current(), map[alertKey]adminapi.Alert{}
	var news []adminapi.Alert
	raise := func(app, kind, format string, args ...any) {
		key := alertKey{app, kind}
		known, ok := old[key]
		next[key] = adminapi.Alert{App: app, Kind: kind, Raised: true, Since: cmp.Or(known.Since, now), Message: fmt.Sprintf(format, args...)}
		if !ok {
			news = append(news, next[key])
		}
	}
	for _, app := range t.mailboxOwners() {
		m := t.mail.state.Describe(app.ID)
		waiting := m.Messages - m.Parked
		if waiting >= backlogAlert || waiting >= backlogOver && old[alertKey{app.Name, adminapi.AlertBacklog}].Raised {
			raise(app.Name, adminapi.AlertBacklog, "%d messages wait in its mailbox", waiting)
		}
	}
	looks := map[string]int{}
	for app, queued := range t.core.Queued() {
		if looks[app] = a.looks[app] + 1; looks[app] >= queueLooks {
			raise(app, adminapi.AlertQueueFull, "%d calls wait for an instance with room, and the queue has not emptied for %d s", queued, looks[app])
		}
	}
	a.looks = looks
	for key, alert := range old {
		if !next[key].Raised {
			alert.Raised, alert.Message = false, "it is over"
			news = append(news, alert)
		}
	}
	a.mu.Lock()
	a.active = next
	a.mu.Unlock()
	t.publishAlerts(news)
}

func (t *term) publishAlerts(news []adminapi.Alert) {
	var b socket.Batch
	defer b.Flush()
	for _, alert := range news {
		if alert.Raised {
			t.router.log.Warn("alert raised", "app", alert.App, "kind", alert.Kind, "detail", alert.Message)
		} else {
			t.router.log.Info("alert over", "app", alert.App, "kind", alert.Kind)
		}
		f := notice(adminapi.EventAlert, alert)
		t.mu.Lock()
		for c := range t.watchers {
			c.send(&b, f)
		}
		t.mu.Unlock()
	}
}
