// Package events sends notices to the admin connections that asked for them at
// login: sessions that come and go, alerts, statistics and heartbeats.
package events

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/socket"
)

// Interval is how often statistics and heartbeats are published.
const Interval = time.Second

const (
	// heartbeatsPerNotice session ids fit in the smallest frame that can be configured.
	heartbeatsPerNotice = 4096
	alertsPerNotice     = 100
	// endpointEventsPerSecond keeps a crowd of endpoints from filling a subscriber's output.
	// It applies to each kind of event, so that a flood of one hides no other.
	endpointEventsPerSecond = 100
)

// A Conn is a subscriber's connection.
type Conn interface {
	// Send queues a frame. It must neither block nor call the hub.
	Send(b *socket.Batch, f wire.Frame)
	// Room bounds the notices that it takes.
	Room() body.Room
}

// A Hub holds the subscribers of one term.
type Hub struct {
	// heartbeatsWanted lets NoteHeartbeat return without the lock while no
	// subscriber wants heartbeats, which is the usual case.
	heartbeatsWanted atomic.Bool

	mu          sync.Mutex // guards the fields below
	subscribers map[Conn]*subscriber
	heard       map[uint64]struct{} // the sessions for the next heartbeat notice
	// endpointEvents admits the session events of endpoints, by kind, and omitted counts the rest.
	endpointEvents map[string]*rate.Limiter
	omitted        uint64
}

type subscriber struct {
	wantsHeartbeats bool
	// seen is what it was last told of each app. Only Publish uses it.
	seen map[string]fingerprint
}

// A fingerprint changes whenever an app's statistics do.
type fingerprint struct {
	online, queued, inFlight, streams int
	endpoints, offlineEndpoints       int
	counts                            uint64
}

func fingerprintOf(s adminapi.Stats) fingerprint {
	counts := s.MessagesIn + s.MessagesOut + s.Calls + s.Invalid + s.StreamBytesIn + s.StreamBytesOut
	return fingerprint{s.Online, s.Queued, s.InFlight, s.Streams, s.Endpoints, s.OfflineEndpoints, counts}
}

// NewHub returns a hub without subscribers.
func NewHub() *Hub {
	return &Hub{
		subscribers: map[Conn]*subscriber{}, heard: map[uint64]struct{}{},
		endpointEvents: map[string]*rate.Limiter{},
	}
}

// Subscribe sends c every later event, with or without the lists of heartbeats.
func (h *Hub) Subscribe(c Conn, heartbeats bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.subscribers[c] = &subscriber{wantsHeartbeats: heartbeats}
	if heartbeats {
		h.heartbeatsWanted.Store(true)
	}
}

// Unsubscribe does nothing for a connection that is not a subscriber.
func (h *Hub) Unsubscribe(c Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.subscribers[c] == nil {
		return
	}
	delete(h.subscribers, c)
	wanted := false
	for _, s := range h.subscribers {
		wanted = wanted || s.wantsHeartbeats
	}
	h.heartbeatsWanted.Store(wanted)
	if !wanted {
		h.heard = map[uint64]struct{}{}
	}
}

// HasSubscribers reports whether it is worth gathering statistics for Publish.
func (h *Hub) HasSubscribers() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.subscribers) > 0
}

// NoteHeartbeat puts the session on the next list of heartbeats, if anyone wants it.
func (h *Hub) NoteHeartbeat(session uint64) {
	if !h.heartbeatsWanted.Load() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.heard[session] = struct{}{}
}

// PublishSession tells of a login, a reload or the end of a session. Those of
// endpoints are only counted while there are too many.
func (h *Hub) PublishSession(b *socket.Batch, event adminapi.SessionEvent) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.subscribers) == 0 {
		return
	}
	admitted := event.Endpoint == "" || h.endpointLimiter(event.Event).AllowN(b.Now(), 1)
	if admitted {
		h.broadcast(b, notice(adminapi.EventRegister, event))
	} else {
		h.omitted++
	}
}

// endpointLimiter returns the limiter for one kind of event. The caller holds h.mu.
func (h *Hub) endpointLimiter(kind string) *rate.Limiter {
	if h.endpointEvents[kind] == nil {
		h.endpointEvents[kind] = rate.NewLimiter(endpointEventsPerSecond, endpointEventsPerSecond)
	}
	return h.endpointEvents[kind]
}

// PublishAlert tells of an alert that was raised or is over.
func (h *Hub) PublishAlert(b *socket.Batch, alert adminapi.Alert) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.broadcast(b, notice(adminapi.EventAlert, alert))
}

// broadcast sends a frame to all subscribers. The caller holds h.mu.
func (h *Hub) broadcast(b *socket.Batch, f wire.Frame) {
	for c := range h.subscribers {
		c.Send(b, f)
	}
}

// Publish sends the statistics, and then the heartbeats noted since the last
// time. all.Apps has every app, and each subscriber gets those that have changed.
// It must not be called concurrently with itself.
func (h *Hub) Publish(all adminapi.Statistic) {
	h.mu.Lock()
	subscribers, heard := maps.Clone(h.subscribers), h.heard
	h.heard, all.OmittedEvents = map[uint64]struct{}{}, h.omitted
	h.mu.Unlock()

	var heartbeats []wire.Frame
	for ids := range slices.Chunk(slices.Collect(maps.Keys(heard)), heartbeatsPerNotice) {
		heartbeats = append(heartbeats, notice(adminapi.EventHeartbeat, adminapi.Heartbeats{Time: all.Time, Sessions: ids}))
	}
	all.Alerts = all.Alerts[:min(len(all.Alerts), alertsPerNotice)]
	for c, s := range subscribers {
		var b socket.Batch
		sendStatistic(&b, c, all, s.takeChanged(all.Apps))
		if s.wantsHeartbeats {
			for _, f := range heartbeats {
				c.Send(&b, f)
			}
		}
		b.Flush()
	}
}

// sendStatistic sends one notice, or several if the apps do not fit one frame.
func sendStatistic(b *socket.Batch, c Conn, statistic adminapi.Statistic, apps []adminapi.AppStats) {
	for {
		statistic.Apps = body.Fit(apps, c.Room().Page)
		if len(statistic.Apps) == 1 {
			// It may be too large by itself, and a client hangs up on such a frame.
			statistic.Apps[0].Callers = body.Fit(statistic.Apps[0].Callers, c.Room().Record())
		}
		c.Send(b, notice(adminapi.EventStatistic, statistic))
		apps = apps[len(statistic.Apps):]
		if len(apps) == 0 {
			return
		}
	}
}

// takeChanged returns the apps whose statistics the subscriber has not seen, and
// marks them as seen.
func (s *subscriber) takeChanged(apps []adminapi.AppStats) []adminapi.AppStats {
	changed, seen := []adminapi.AppStats{}, make(map[string]fingerprint, len(s.seen))
	for _, a := range apps {
		now := fingerprintOf(a.Stats)
		if now != s.seen[a.Name] {
			changed = append(changed, a)
		}
		if now != (fingerprint{}) {
			seen[a.Name] = now
		}
	}
	s.seen = seen
	return changed
}

func notice(id int16, event any) wire.Frame {
	return wire.AppendControl(nil, wire.KindNotice, id, 0, event)
}
