package scheduler

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// traffic counts the frames of calls, and their payloads, in one direction.
type traffic struct {
	messages, bytes atomic.Uint64
}

func (t *traffic) count(payload int) {
	t.messages.Add(1)
	t.bytes.Add(uint64(payload))
}

// lockedTraffic is traffic that its app's lock guards, which spares each call some atomic additions.
type lockedTraffic struct {
	messages, bytes uint64
}

func (t *lockedTraffic) count(payload int) {
	t.messages++
	t.bytes += uint64(payload)
}

// callerStats counts the calls of one calling app to one target.
type callerStats struct {
	calls, errors uint64
}

// statsOf returns the counters of one of the app's callers.
func (a *app) statsOf(caller *app) *callerStats {
	stats := a.callers[caller]
	if stats == nil {
		stats = new(callerStats)
		a.callers[caller] = stats
	}
	return stats
}

// outcomes returns the counters of a service, which may be nil.
func (a *app) outcomes(svc *service) *adminapi.Outcomes {
	if svc == nil {
		return &a.unnamed
	}
	return &svc.outcomes
}

// CountInvalid counts a frame of the session's that broke the protocol.
func (s *Session) CountInvalid() { s.app.invalid.Add(1) }

func (a *app) stats() adminapi.Stats {
	s := adminapi.Stats{
		Online: int(a.online.Load()), Invalid: a.invalid.Load(),
		MessagesIn: a.in.messages.Load() + a.requestsIn.messages, BytesIn: a.in.bytes.Load() + a.requestsIn.bytes,
		MessagesOut: a.out.messages.Load() + a.answersOut.messages, BytesOut: a.out.bytes.Load() + a.answersOut.bytes,
		StreamBytesIn: a.streamBytesIn.Load(), StreamBytesOut: a.streamBytesOut.Load(),
		InFlight: a.inFlight, Streams: int(a.acceptedStreams.Load()),
	}
	s.Queued = len(a.calls) - s.InFlight - a.waitingMessages
	s.Outcomes.Add(a.unnamed)
	for _, svc := range a.services {
		s.Outcomes.Add(svc.outcomes)
	}
	return s
}

// listCallers returns the app's callers by name, and forgets those that have been removed.
func (a *app) listCallers() []adminapi.CallerStats {
	var callers []adminapi.CallerStats
	for caller, stats := range a.callers {
		if a.scheduler.app(caller.id) != caller {
			delete(a.callers, caller)
			continue
		}
		callers = append(callers, adminapi.CallerStats{App: caller.name, Calls: stats.calls, Errors: stats.errors})
	}
	slices.SortFunc(callers, func(x, y adminapi.CallerStats) int { return strings.Compare(x.App, y.App) })
	return callers
}

// Stats returns the statistics of the app with the id.
func (s *Scheduler) Stats(id uint16) adminapi.Stats {
	a := s.app(id)
	if a == nil {
		return adminapi.Stats{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.stats()
}

// Queued returns, by name, the apps for which calls wait in the router, and how many.
func (s *Scheduler) Queued() map[string]int {
	queued := map[string]int{}
	all, _ := s.listApps()
	for _, a := range all {
		a.mu.Lock()
		if len(a.calls) > 0 {
			if n := a.stats().Queued; n > 0 {
				queued[a.name] = n
			}
		}
		a.mu.Unlock()
	}
	return queued
}

// Inspect returns all statistics of the app with the id. It leaves App empty.
func (s *Scheduler) Inspect(id uint16) adminapi.AppStatus {
	a := s.app(id)
	if a == nil {
		return adminapi.AppStatus{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	status := adminapi.AppStatus{Stats: a.stats(), Callers: a.listCallers()}
	for _, svc := range a.servicesByID() {
		stats := adminapi.ServiceStats{Service: wire.Service{Name: svc.name, ID: svc.id}, NoProvider: len(svc.providers)+svc.endpointProviders == 0}
		stats.Add(svc.outcomes)
		status.Services = append(status.Services, stats)
	}
	status.Instances = a.instanceStats()
	return status
}

// Instances returns the numbers of the app's instances, connected or not.
func (s *Scheduler) Instances(id uint16) []int {
	numbers := []int{}
	if a := s.app(id); a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, in := range a.instances {
			numbers = append(numbers, int(in.sn))
		}
	}
	return numbers
}

// HasProviders reports whether any app has an instance that is connected.
func (s *Scheduler) HasProviders() bool {
	all, _ := s.listApps()
	return slices.ContainsFunc(all, func(a *app) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return slices.ContainsFunc(a.instances, func(in *instance) bool { return in.conn != nil })
	})
}

// AllStats returns the statistics of every app, in no order, and their sum with
// those of removed apps.
func (s *Scheduler) AllStats() (apps []adminapi.AppStats, total adminapi.Stats) {
	all, total := s.listApps()
	apps = make([]adminapi.AppStats, 0, len(all))
	for _, a := range all {
		a.mu.Lock()
		stats := adminapi.AppStats{Name: a.name, Stats: a.stats(), Callers: a.listCallers()}
		a.mu.Unlock()
		apps = append(apps, stats)
		total.Add(stats.Stats)
	}
	return apps, total
}

// listApps lets its caller visit the apps without the lock that Apply needs, and
// with it every login. It reads the statistics of removed apps at the same moment,
// so that an app which is removed during the visit is counted once.
func (s *Scheduler) listApps() (apps []*app, retired adminapi.Stats) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.leafMu.Lock()
	retired.Add(s.retired)
	s.leafMu.Unlock()
	return slices.Collect(maps.Values(s.byName)), retired
}
