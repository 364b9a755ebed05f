package console

import (
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client/admin"
)

const maxEvents = 1000

// A journal has the latest session events. They are not replicated.
type journal struct {
	mu     sync.Mutex
	events []sessionEvent
}

type sessionEvent struct {
	At time.Time `json:"at"`
	admin.SessionEvent
}

func (j *journal) add(now time.Time, event admin.SessionEvent) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events[max(0, len(j.events)-maxEvents+1):], sessionEvent{now.UTC(), event})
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
	c.journal.mu.Lock()
	events := slices.Clone(c.journal.events)
	c.journal.mu.Unlock()
	shown, total, err := newestFirst(events, q, func(e sessionEvent) []string { return []string{e.Event, e.App, e.Address, e.Reason} })
	return eventList{shown, total}, err
}

type auditList struct {
	Entries []admin.AuditEntry `json:"entries"`
	Total   int                `json:"total" doc:"How many match."`
}

func (c *Console) listAudit(r *request, q eventQuery) (auditList, error) {
	entries, err := r.admin.Audit(r.ctx)
	if err != nil {
		return auditList{}, err
	}
	shown, total, err := newestFirst(entries, q, func(e admin.AuditEntry) []string { return []string{e.Action, e.Target, e.Detail, e.By} })
	return auditList{shown, total}, err
}

// newestFirst takes over all, which is oldest first.
func newestFirst[T any](all []T, q eventQuery, texts func(T) []string) (shown []T, total int, err error) {
	all = slices.DeleteFunc(all, func(entry T) bool {
		return !slices.ContainsFunc(texts(entry), func(text string) bool { return containsFold(text, q.Search) })
	})
	slices.Reverse(all)
	shown, err = page(all, q.paging)
	return shown, len(all), err
}
