// Package alerts decides when an app does not keep up with its calls or its
// mailbox, or an endpoint with its messages, when a mailbox is full, and when a
// dispatcher is in trouble.
//
// Alerts are not replicated. A new leader raises again those that still hold.
package alerts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
)

// ReviewInterval is how often Review must be called.
const ReviewInterval = time.Second

const (
	// The backlog alert is raised at backlogRaise waiting messages. It clears only
	// below backlogClear, so that it does not flap.
	backlogRaise, backlogClear = 20_000, 18_000
	// The queue alert is raised once so many reviews in a row find calls waiting.
	queuedReviews = 10
)

type key struct{ app, kind string }

// A Monitor holds the alerts of one term. The zero value is ready to use.
type Monitor struct {
	// queuedFor counts, by app, the reviews in a row that found calls waiting.
	// Only Review uses it.
	queuedFor map[string]int

	mu     sync.Mutex             // guards active and refusing
	active map[key]adminapi.Alert // replaced, never modified
	// refusing has the apps and NAME@APP that have refused a post, until they are no longer full.
	refusing map[string]refusals
}

// Readings are what a review judges.
type Readings struct {
	// Backlogs counts the messages that wait for each app or NAME@APP. One below
	// mailbox.LongBacklog may be left out.
	Backlogs map[string]int64
	// Mailboxes has the mailbox of each app, and the queues of [Monitor.RefusingEndpoints].
	Mailboxes map[string]mailbox.Summary
	// Queued counts, by app, the calls that wait in the router. It leaves out apps without any.
	Queued map[string]int
	// Dispatchers has a warning for each app whose dispatchers are in trouble.
	Dispatchers map[string]string
}

func (m *Monitor) current() map[key]adminapi.Alert {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.active
}

// Raised returns the alerts that hold now, in order of app and kind.
func (m *Monitor) Raised() []adminapi.Alert {
	return slices.SortedFunc(maps.Values(m.current()), compare)
}

func compare(a, b adminapi.Alert) int {
	return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Kind, b.Kind))
}

// Review returns the alerts that the readings have raised or cleared. It must not be called
// concurrently with itself.
func (m *Monitor) Review(now time.Time, r Readings) (changed []adminapi.Alert) {
	old, next := m.current(), map[key]adminapi.Alert{}
	raise := func(app, kind, message string) {
		k := key{app, kind}
		next[k] = adminapi.Alert{App: app, Kind: kind, Raised: true, Since: cmp.Or(old[k].Since, now), Message: message}
		if !old[k].Raised {
			changed = append(changed, next[k])
		}
	}
	for app, waiting := range r.Backlogs {
		if waiting >= backlogRaise || waiting >= backlogClear && old[key{app, adminapi.AlertBacklog}].Raised {
			raise(app, adminapi.AlertBacklog, fmt.Sprintf("%d messages wait in its mailbox", waiting))
		}
	}
	for address, box := range r.Mailboxes {
		if message, full := m.judgeFull(now, address, box, old[key{address, adminapi.AlertFull}].Raised); full {
			raise(address, adminapi.AlertFull, message)
		}
	}
	for app, warning := range r.Dispatchers {
		raise(app, adminapi.AlertDispatcher, warning)
	}
	queuedFor := map[string]int{}
	for app, calls := range r.Queued {
		queuedFor[app] = m.queuedFor[app] + 1
		if queuedFor[app] >= queuedReviews {
			raise(app, adminapi.AlertQueueFull,
				fmt.Sprintf("%d calls wait for an instance with room, and the queue has not emptied for %d s", calls, queuedFor[app]))
		}
	}
	m.queuedFor = queuedFor
	for k, alert := range old {
		if !next[k].Raised {
			alert.Raised, alert.Message = false, "it is over"
			changed = append(changed, alert)
		}
	}

	m.mu.Lock()
	m.active = next
	maps.DeleteFunc(m.refusing, func(address string, r refusals) bool {
		return !r.recent(now) && !next[key{address, adminapi.AlertFull}].Raised
	})
	m.mu.Unlock()
	slices.SortFunc(changed, compare)
	return changed
}
