package fsm

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxAuditPerCommand bounds the entries for one list of changes, so that one
	// command does not push the rest out of the record.
	maxAuditPerCommand = 20
	// These bound the detail of an entry, and that of one change in an entry that lists many.
	maxAuditDetail, maxListedDetail = 2 * maxReason, 256
)

// An auditedChange is one of the changes that a command has made.
type auditedChange struct {
	action, target, detail string
	// reason follows the detail. An admin wrote it, so an entry that lists many changes quotes
	// it, and no part of it can pass for another change.
	reason string
}

// quoteEscaper stands in for %q, whose result depends on the Unicode version of the build,
// and so could differ between nodes.
var quoteEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// recordApps writes the audit entries of a PutApps that listed so many apps. Whether they
// are too many for an entry each goes by the apps listed at Level0, and by those changed at Level1.
func (t *transaction) recordApps(changes []auditedChange, listed int) {
	if t.Level() < Level1 && listed > maxAuditPerCommand && len(changes) > 0 {
		t.recordAudit("app.apply", changes[0].target, fmt.Sprintf("%d apps added or updated", len(changes)))
		return
	}
	t.recordChanges("app.apply", "apps", changes)
}

// recordChanges gives each change an entry of its own, unless there are too many. Then
// they share entries, which have bulkAction and count them with the plural noun.
func (t *transaction) recordChanges(bulkAction, noun string, changes []auditedChange) {
	switch {
	case len(changes) <= maxAuditPerCommand:
		for _, c := range changes {
			t.recordAudit(c.action, c.target, joinParts(c.detail, c.reason))
		}
	case t.Level() < Level1:
		t.recordAudit(bulkAction, changes[0].target, fmt.Sprintf("%d %s", len(changes), noun))
	default:
		details := listChanges(bulkAction, changes)
		for i, detail := range details {
			target := fmt.Sprintf("%d %s", len(changes), noun)
			if len(details) > 1 {
				target += fmt.Sprintf(", part %d of %d", i+1, len(details))
			}
			t.recordAudit(bulkAction, target, detail)
		}
	}
}

// listChanges describes the changes in up to maxAuditPerCommand texts that
// each fit an entry. The last one ends by counting the changes that there was no room for.
func listChanges(bulkAction string, changes []auditedChange) []string {
	const roomForCount = len("; and 1000000 more")
	texts := []string{changes[0].describe(bulkAction)}
	for i := 1; i < len(changes); i++ {
		text, last := changes[i].describe(bulkAction), &texts[len(texts)-1]
		switch {
		case len(*last)+2+len(text) <= maxAuditDetail-roomForCount:
			*last += "; " + text
		case len(texts) < maxAuditPerCommand:
			texts = append(texts, text)
		default:
			*last += fmt.Sprintf("; and %d more", len(changes)-i)
			return texts
		}
	}
	return texts
}

// describe returns the text of the change in an entry that lists many.
// It leaves out an action that is the entry's own.
func (c auditedChange) describe(bulkAction string) string {
	text := c.target
	if c.action != bulkAction {
		text = c.action + " " + text
	}
	reason := clip(c.reason, maxListedDetail)
	if reason != "" {
		reason = `"` + quoteEscaper.Replace(reason) + `"`
	}
	return joinParts(text, clip(c.detail, maxListedDetail), reason)
}

// joinParts puts a colon between the parts that are not empty.
func joinParts(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// formerly returns the text that follows a new value to give the old one. It cuts a long
// one, which would leave no room for the rest of the entry.
func formerly(old string) string { return " (was " + clip(old, maxListedDetail) + ")" }

// recordAudit adds an audit entry for the command, with its texts cut to size.
func (t *transaction) recordAudit(action, target, detail string) {
	t.addAudit(AuditEntry{
		Index: t.counters.Index, At: t.command.At.UTC(), By: clip(t.command.By, MaxLabel),
		Action: clip(action, MaxLabel), Target: clip(target, MaxLabel), Detail: clip(detail, maxAuditDetail),
	})
}

// addAudit drops an entry once the record is full. Older snapshots share the array,
// which is safe because it only ever writes past their end, or to a copy.
func (s *Snapshot) addAudit(e AuditEntry) {
	if len(s.audit) == maxAudit {
		i := s.auditToDrop()
		s.sum.toggle(s.audit[i])
		if i == 0 {
			s.audit = s.audit[1:]
		} else {
			s.audit = slices.Concat(s.audit[:i], s.audit[i+1:])
		}
	}
	s.audit = append(s.audit, e)
	s.sum.toggle(e)
}

// auditToDrop returns the position of the oldest entry of the most frequent action, so
// that no action pushes out the others. At Level0 it is that of the oldest of all.
func (s *Snapshot) auditToDrop() int {
	if s.Level() < Level1 {
		return 0
	}
	counts, most := map[string]int{}, 0
	for i := range s.audit {
		counts[s.audit[i].Action]++
		most = max(most, counts[s.audit[i].Action])
	}
	return slices.IndexFunc(s.audit, func(e AuditEntry) bool { return counts[e.Action] == most })
}

// clip cuts text to limit bytes, and marks the cut.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
