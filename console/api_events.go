package console

import (
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

const maxEvents = 1000

// An eventLog holds the latest session events that this console has received. It
// is in memory only, and differs from node to node.
type eventLog struct {
	mu     sync.Mutex     // guards events
	events []sessionEvent // oldest first
}

type sessionEvent struct {
	At time.Time `json:"at"`
	admin.SessionEvent
}

func (l *eventLog) add(now time.Time, event admin.SessionEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, sessionEvent{now.UTC(), event})
	l.events = l.events[max(0, len(l.events)-maxEvents):]
}

// all returns a copy of the events, oldest first.
func (l *eventLog) all() []sessionEvent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

type eventQuery struct {
	Search string `query:"search" doc:"Text to find in an entry."`
	paging
}

type eventList struct {
	Events []sessionEvent `json:"events"`
	Total  int            `json:"total" doc:"How many match."`
}

func (c *Console) listEvents(_ *request, q eventQuery) (eventList, error) {
	shown, total, err := newestFirst(c.events.all(), q, func(e sessionEvent) []string {
		return []string{e.Event, names.JoinAddress(e.Endpoint, e.App), e.Address, e.Reason}
	})
	return eventList{shown, total}, err
}

type auditList struct {
	Entries []admin.AuditEntry `json:"entries"`
	Total   int                `json:"total" doc:"How many match."`
}

func (c *Console) listAudit(r *request, q eventQuery) (auditList, error) {
	entries, err := r.admin.Audit(r.listContext())
	if err != nil {
		return auditList{}, err
	}
	shown, total, err := newestFirst(entries, q, func(e admin.AuditEntry) []string { return []string{e.Action, e.Target, e.Detail, e.By} })
	return auditList{shown, total}, err
}

// newestFirst returns a page of the entries whose texts match the search, and how
// many match. all is oldest first, and is overwritten.
func newestFirst[T any](all []T, q eventQuery, texts func(T) []string) (shown []T, total int, err error) {
	all = slices.DeleteFunc(all, func(entry T) bool {
		return !slices.ContainsFunc(texts(entry), func(text string) bool { return containsFold(text, q.Search) })
	})
	slices.Reverse(all)
	shown, err = pageOf(all, q.paging)
	return shown, len(all), err
}
