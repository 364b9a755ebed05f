package console

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/names"
)

const maxEvents = 1000

// An eventLog holds the latest session events that this console has received. It
// is in memory only, and differs from node to node.
type eventLog struct {
	mu     sync.Mutex     // guards the fields below
	events []sessionEvent // oldest first
	counts map[string]int // of events, by kind
}

type sessionEvent struct {
	At time.Time `json:"at"`
	admin.SessionEvent
}

// kind is what happened to the session. A kick counts under its reason, if it has one.
func (e sessionEvent) kind() string { return cmp.Or(e.Reason, e.Event) }

// add leaves out a reload, which changes no session and follows each call to a missing
// app or service. A full log drops the oldest event of the most frequent kind, so that no
// kind pushes out the others.
func (l *eventLog) add(now time.Time, event admin.SessionEvent) {
	if event.Event == "reload" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	added := sessionEvent{now.UTC(), event}
	l.events = append(l.events, added)
	l.counts[added.kind()]++
	if len(l.events) > maxEvents {
		most := slices.Max(slices.Collect(maps.Values(l.counts)))
		i := slices.IndexFunc(l.events, func(e sessionEvent) bool { return l.counts[e.kind()] == most })
		l.counts[l.events[i].kind()]--
		l.events = slices.Delete(l.events, i, i+1)
	}
}

// all returns a copy of the events, oldest first.
func (l *eventLog) all() []sessionEvent {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

type eventQuery struct {
	Search string `query:"search" doc:"Text to find in an entry, or a session's id. An IP address or a range also finds those that it overlaps."`
	paging
}

type eventList struct {
	Events []sessionEvent `json:"events"`
	Total  int            `json:"total" doc:"How many match."`
}

func (c *Console) listEvents(_ *request, q eventQuery) (eventList, error) {
	shown, total, err := newestFirst(c.events.all(), q, func(e sessionEvent) []string {
		return []string{e.Event, names.JoinAddress(e.Endpoint, e.App), e.Address, e.Reason, strconv.FormatUint(e.Session, 10)}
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
	matches := matcher(q.Search)
	all = slices.DeleteFunc(all, func(entry T) bool { return !slices.ContainsFunc(texts(entry), matches) })
	slices.Reverse(all)
	shown, err = pageOf(all, q.paging)
	return shown, len(all), err
}
