package fsm

import (
	"strings"
)

// A command that changes more things than this gets one audit entry for all,
// so that it does not push the rest out of the record.
const maxAuditPerCommand = 20

// recordAudit adds an audit entry for the command, with its texts cut to size.
func (t *transaction) recordAudit(action, target, detail string) {
	t.addAudit(AuditEntry{
		Index: t.counters.Index, At: t.command.At.UTC(), By: clip(t.command.By, MaxLabel),
		Action: clip(action, MaxLabel), Target: clip(target, MaxLabel), Detail: clip(detail, 2*maxReason),
	})
}

// addAudit drops the oldest entry once the record is full. Older snapshots share
// the array, which is safe because it only ever writes past their end.
func (s *Snapshot) addAudit(e AuditEntry) {
	if len(s.audit) == maxAudit {
		s.sum.toggle(s.audit[0])
		s.audit = s.audit[1:]
	}
	s.audit = append(s.audit, e)
	s.sum.toggle(e)
}

// clip cuts text to limit bytes, and marks the cut.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
