package fsm

import (
	"fmt"
	"strings"
	"testing"
	"time"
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
	equal(t, "one change among many apps", entries, []AuditEntry{{l.index, noon, "", "app.update", "app-0007", "may call [mail] (was [])"}})

	var bans []Ban
	for _, spec := range specs[:21] {
		bans = append(bans, Ban{App: spec.Name, Reason: "spam"})
	}
	bans[19].Reason, bans[20].Reason = strings.Repeat("x", maxReason), `spam"; till: \`
	entries = l.auditOf(ban(bans...))
	if len(entries) != 1 || entries[0].Target != "21 bans" || !strings.HasSuffix(entries[0].Detail, `x…"; app-0020: permanent: "spam\"; till: \\"`) {
		t.Errorf("the bans are recorded as %+v", entries)
	}
}

func TestAnEntryHasOldValuesAndCountsFromLevel1On(t *testing.T) {
	steps := []struct {
		command        Command
		level0, level1 string
	}{
		{put(AppSpec{Name: "shop", MayCall: []string{"mail"}}), "may call [mail]", "may call [mail] (was [billing])"},
		{ban(Ban{App: "shop", Reason: "spam"}), "spam", "permanent: spam"},
		{ban(Ban{App: "shop", Expires: time.Date(2100, 1, 2, 3, 4, 5, 0, time.UTC)}), "", "until 2100-01-02T03:04:05Z (was permanent)"},
		{Command{PutBans: &PutBans{Remove: []Ban{{App: "shop"}}}}, "", "was until 2100-01-02T03:04:05Z"},
		{Command{DeleteApp: &DeleteApp{Name: "shop", Waiting: 112, Parked: 3}}, "", "its messages were deleted: 112 waiting, 3 parked"},
	}
	before, after := newLog(t), newLog(t)
	after.must(raise(Level1))
	for _, l := range []*testLog{before, after} {
		l.must(put(AppSpec{Name: "shop", PublicKey: key(1), MayCall: []string{"billing"}}))
	}
	for _, step := range steps {
		equal(t, "the detail at Level0", before.auditOf(step.command)[0].Detail, step.level0)
		equal(t, "the detail at Level1", after.auditOf(step.command)[0].Detail, step.level1)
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
