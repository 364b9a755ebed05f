package admin

import (
	"fmt"
	"slices"
	"sort"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/router/internal/body"
)

// auditCursorFormat names the oldest entry that the client has. Entries can share an
// index, so it also says how many with that index the client has.
const auditCursorFormat = "%d-%d"

// getAudit answers with the newest entries that fit, of those before the cursor.
func (r *request) getAudit(q adminapi.Continuation) (any, error) {
	state, err := r.verifiedState()
	if err != nil {
		return nil, err
	}
	all := []adminapi.AuditEntry{} // newest first
	for _, entry := range slices.Backward(state.Audit()) {
		all = append(all, adminapi.AuditEntry(entry))
	}
	newerThan := func(index uint64) int {
		return sort.Search(len(all), func(i int) bool { return all[i].Index <= index })
	}
	start := 0
	if q.Cursor != "" {
		var index uint64
		var had uint16
		if _, err := fmt.Sscanf(q.Cursor, auditCursorFormat, &index, &had); err != nil {
			return nil, errBadCursor(q.Cursor)
		}
		start = min(newerThan(index)+int(had), len(all))
	}
	var page adminapi.Audit
	r.RunListing(func() { page.Entries = body.Fit(all[start:], r.client.Room.Page) })
	if end := start + len(page.Entries); end < len(all) {
		index := all[end-1].Index
		page.Cursor = fmt.Sprintf(auditCursorFormat, index, end-newerThan(index))
	}
	slices.Reverse(page.Entries)
	return page, nil
}
