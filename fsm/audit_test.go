package fsm

import (
	"fmt"
	"strings"
	"testing"
)

// manyApps returns the specs of n new apps.
func manyApps(n int) (specs []AppSpec) {
	for i := range n {
		specs = append(specs, AppSpec{Name: fmt.Sprintf("app-%04d", i), PublicKey: key(1)})
	}
	return specs
}

// auditOf applies a command, and returns the entries that it has added.
func (l *testLog) auditOf(c Command) []AuditEntry {
	before := len(l.Snapshot().Audit())
	l.must(c)
	return l.Snapshot().Audit()[before:]
}

func TestABulkChangeIsRecordedWithWhatItChanged(t *testing.T) {
	l := newLog(t)
	l.must(raise(Level1))
	specs := manyApps(2000)
	entries := l.auditOf(put(specs...))
	var all string
	for _, e := range entries {
		all += e.Detail
	}
	listed := strings.Count(all, "app.add app-")
	equal(t, "the entries", []any{len(entries), entries[0].Target}, []any{maxAuditPerCommand, "2000 apps, part 1 of 20"})
	if listed < 800 || strings.Contains(all, "…") || !strings.HasSuffix(all, fmt.Sprintf("; and %d more", 2000-listed)) {
		t.Errorf("%d apps are listed, and the list ends with %q", listed, all[len(all)-80:])
	}

	specs[7].MayCall = []string{"mail"}
	entries = l.auditOf(put(specs...))
	equal(t, "one change among many apps", entries, []AuditEntry{{l.index, noon, "", "app.update", "app-0007", "may call [mail]"}})

	var bans []Ban
	for _, spec := range specs[:21] {
		bans = append(bans, Ban{App: spec.Name, Reason: "spam"})
	}
	bans[19].Reason, bans[20].Reason = strings.Repeat("x", maxReason), `spam"; till: \`
	entries = l.auditOf(ban(bans...))
	if len(entries) != 1 || entries[0].Target != "21 bans" || !strings.HasSuffix(entries[0].Detail, `x…"; app-0020: "spam\"; till: \\"`) {
		t.Errorf("the bans are recorded as %+v", entries)
	}
}

func TestLevel0RecordsABulkChangeAsTheFirstReleaseDoes(t *testing.T) {
	l := newLog(t)
	specs := manyApps(21)
	l.must(put(specs[1:]...))
	entries := l.auditOf(put(specs...))
	equal(t, "the entries", entries, []AuditEntry{{l.index, noon, "", "app.apply", "app-0000", "1 apps added or updated"}})
	equal(t, "whether an app has no time of adding", l.Snapshot().App("app-0000").Added.IsZero(), true)
}

func TestOneActionDoesNotPushTheOthersOutOfTheAudit(t *testing.T) {
	l := newLog(t, "billing")
	l.must(raise(Level1))
	var earlier *Snapshot
	for i := range maxAudit + 10 {
		if i == maxAudit {
			earlier = l.Snapshot()
		}
		l.must(Command{Note: &Note{Action: "note", Target: fmt.Sprint(i)}})
	}
	audit := l.Snapshot().Audit()
	equal(t, "a full audit", []any{len(audit), audit[0].Target, audit[1].Target}, []any{maxAudit, "billing", "11"})
	equal(t, "an earlier snapshot", earlier.Audit()[1].Target, "1")
	_, hash := l.Hash()
	_, restored := l.restored().Hash()
	equal(t, "the hash", restored, hash)
}
