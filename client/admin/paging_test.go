package admin_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/server"
	"github.com/soe-router/soe/soetest"
)

// smallestPayloads gives a node the lowest limit on payloads, which must not limit an admin.
func smallestPayloads(cfg *server.Config) { cfg.Limits.MaxPayload = 1 << 10 }

// wideBans returns n bans in order. JSON takes six bytes for each byte of their reasons.
func wideBans(n int) []admin.Ban {
	bans := make([]admin.Ban, n)
	for i := range bans {
		bans[i] = admin.Ban{App: fmt.Sprintf("app%05d", i), Reason: strings.Repeat("<", 1024)}
	}
	return bans
}

func TestBansBeyondOneFrameAreListedAddedAndRemoved(t *testing.T) {
	t.Parallel()
	conn, ctx, bans := soetest.NewNode(t, smallestPayloads).Admin(), testContext(t), wideBans(1500)
	check := func(what string, got []admin.Ban, err error, want []admin.Ban) {
		t.Helper()
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s gave %d bans, want %d: %v", what, len(got), len(want), err)
		}
	}
	must(t, conn.ChangeBans(ctx, bans[1:], nil))
	got, err := conn.AddBans(ctx, bans[0])
	check("AddBans", got, err, bans)
	got, err = conn.RemoveBans(ctx, bans[:2]...)
	check("RemoveBans", got, err, bans[2:])
	must(t, conn.ChangeBans(ctx, bans[1:2], bans[1499:]))
	got, err = conn.Bans(ctx)
	check("Bans", got, err, bans[1:1499])
}

func TestAnAuditRecordBeyondOnePageIsListedOnceAndInOrder(t *testing.T) {
	t.Parallel()
	conn, ctx, bans := soetest.NewNode(t).Admin(), testContext(t), wideBans(900)
	for some := range slices.Chunk(bans, 20) { // each ban gets an entry, and these share an index
		must(t, conn.ChangeBans(ctx, some, nil))
	}
	entries, err := conn.Audit(ctx)
	must(t, err)
	entries = slices.DeleteFunc(entries, func(e admin.AuditEntry) bool { return e.Action != "ban.add" })
	if !slices.EqualFunc(entries, bans, func(e admin.AuditEntry, b admin.Ban) bool { return e.Target == b.App }) {
		t.Errorf("got %d entries, which are not those of the %d bans", len(entries), len(bans))
	}
}

func TestAppsWithTheLongestPermissionsAreStoredAndListed(t *testing.T) {
	t.Parallel()
	conn, ctx := soetest.NewNode(t, smallestPayloads).Admin(), testContext(t)
	mayCall := make([]string, 8192)
	for i := range mayCall {
		mayCall[i] = fmt.Sprintf("%064d/%0128d", i, i)
	}
	var apps []admin.App
	for _, name := range []string{"a1", "a2", "a3"} {
		apps = append(apps, admin.App{Name: name, PublicKey: make([]byte, 32), MayCall: mayCall})
	}
	stored, err := conn.PutApps(ctx, apps...)
	must(t, err)
	one, err := conn.App(ctx, "a2")
	must(t, err)
	whole, err := conn.Apps(ctx)
	must(t, err)
	brief, err := conn.AppsInBrief(ctx)
	must(t, err)
	if len(stored) != 3 || len(whole) != 4 || len(brief) != 4 || !slices.Equal(one.MayCall, mayCall) {
		t.Fatalf("stored %d apps, and listed %d and %d; one has %d entries", len(stored), len(whole), len(brief), len(one.MayCall))
	}
	for i := range apps {
		if !slices.Equal(whole[i].MayCall, mayCall) || !slices.Equal(brief[i].MayCall, mayCall[:4]) || brief[i].MoreMayCall != 8188 {
			t.Errorf("%s has %d entries, and in brief %d and %d more", whole[i].Name, len(whole[i].MayCall), len(brief[i].MayCall), brief[i].MoreMayCall)
		}
	}
}
