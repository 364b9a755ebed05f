package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/alerts"
	"github.com/soe-router/soe/router/internal/body"
)

func TestPagesOfAlertsHaveEachOnceAndInOrder(t *testing.T) {
	backlogs := map[string]int64{}
	for i := range 30 {
		backlogs[fmt.Sprint("app", i)] = 1 << 20 // some names start with others
	}
	r := &request{Server: &Server{Alerts: new(alerts.Monitor)}, client: Client{Room: body.Room{Page: 600}}}
	r.Alerts.Review(time.Now(), alerts.Readings{Backlogs: backlogs})
	got, cursor := r.alertsAfter("")
	if cursor == "" {
		t.Fatal("the test needs more than one page")
	}
	for cursor != "" {
		var page []adminapi.Alert
		page, cursor = r.alertsAfter(cursor)
		got = append(got, page...)
	}
	if want := r.Alerts.Raised(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheAnswerToStoredAppsAlwaysFits(t *testing.T) {
	room := body.NewRoom(wire.MaxOverhead, false)
	for n, wantAll := range map[int]bool{200: true, 10_000: false} {
		apps := slices.Repeat([]adminapi.App{{Name: "billing", MayCall: []string{strings.Repeat("x", 1000)}}}, n)
		fitted := fitStored(apps, room)
		if !room.Holds(adminapi.PutApps{Apps: fitted}) || (len(fitted) == n) != wantAll {
			t.Errorf("the answer has %d of %d apps, in %d bytes", len(fitted), n, body.Size(fitted))
		}
	}
}
