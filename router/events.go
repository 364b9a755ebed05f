package router

import (
	"maps"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/socket"
)

const (
	eventInterval = time.Second
	// heartbeatBatch sessions fit in the smallest frame that can be configured.
	heartbeatBatch = 4096
	noticeAlerts   = 100
)

// A watcher is a console connection that has asked for events. Only
// publishFigures touches its fields.
type watcher struct {
	seen  map[string]fingerprint // by app, as of its last notice
	since time.Time
}

// A fingerprint changes whenever an app's figures do.
type fingerprint struct {
	online, queued, inFlight int
	counts                   uint64
}

func fingerprintOf(s adminapi.Stats) fingerprint {
	return fingerprint{s.Online, s.Queued, s.InFlight, s.MessagesIn + s.MessagesOut + s.Calls + s.Invalid}
}

// publishRegister is called with the term's lock held.
func (t *term) publishRegister(b *socket.Batch, s *session, event, reason string) {
	if len(t.watchers) == 0 {
		return
	}
	f := notice(adminapi.EventRegister, adminapi.SessionEvent{
		Event: event, App: s.app, Sn: s.Sn, Session: s.ID, Address: s.from.address, Reason: reason,
	})
	for c := range t.watchers {
		c.send(b, f)
	}
}

func notice(event int16, body any) wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, event, 0, body)
}

func (t *term) publishFigures() {
	t.mu.Lock()
	watchers, sessions := maps.Clone(t.watchers), len(t.sessions)
	t.mu.Unlock()
	if len(watchers) == 0 {
		return
	}
	apps, total := t.core.AllStats()
	now, alerts := time.Now().UTC(), t.mail.alerts.raised()
	for c, w := range watchers {
		var b socket.Batch
		statistic := adminapi.Statistic{Time: now, Leader: t.router.cfg.Node, Term: t.number, Sessions: sessions, Total: total}
		statistic.Alerts = alerts[:min(len(alerts), noticeAlerts)]
		for changed, first := w.changed(apps), true; first || len(changed) > 0; first = false {
			n := fit(changed, c.maxLength)
			statistic.Apps, changed = changed[:n], changed[n:]
			c.send(&b, notice(adminapi.EventStatistic, statistic))
		}
		for ids := range slices.Chunk(t.heardSince(w.since), heartbeatBatch) {
			c.send(&b, notice(adminapi.EventHeartbeat, adminapi.Heartbeats{Time: now, Sessions: ids}))
		}
		w.since = now
		b.Flush()
	}
}

// changed returns the apps whose figures the watcher has not seen.
func (w *watcher) changed(apps []adminapi.AppStats) []adminapi.AppStats {
	changed, seen := []adminapi.AppStats{}, make(map[string]fingerprint, len(w.seen))
	for _, a := range apps {
		now := fingerprintOf(a.Stats)
		if now != w.seen[a.Name] {
			changed = append(changed, a)
		}
		if now != (fingerprint{}) {
			seen[a.Name] = now
		}
	}
	w.seen = seen
	return changed
}

func (t *term) heardSince(since time.Time) (sessions []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, s := range t.sessions {
		if s.heartbeatSeen().After(since) {
			sessions = append(sessions, id)
		}
	}
	return sessions
}
