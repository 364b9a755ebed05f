package fsm

import (
	"slices"
	"strings"
)

// A command that changes more things than this gets one audit entry for all,
// so that it does not push the rest out of the record.
const auditOneByOne = 20

// Audit returns the newest MaxAudit admin changes, oldest first.
func (s *State) Audit() []AuditEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.audit)
}

func (t *step) record(action, target, detail string) {
	t.addAudit(AuditEntry{
		Index: t.Index, At: t.command.At.UTC(), By: clip(t.command.By, MaxLabel),
		Action: clip(action, MaxLabel), Target: clip(target, MaxLabel), Detail: clip(detail, 2*MaxReason),
	})
}

func (t *tables) addAudit(e AuditEntry) {
	if len(t.audit) == MaxAudit {
		t.sum.toggle(t.audit[0])
		t.audit = t.audit[1:]
	}
	t.audit = append(t.audit, e)
	t.sum.toggle(e)
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
