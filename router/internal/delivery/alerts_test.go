package delivery_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
)

func TestAlertsShowInEventsMetricsAndTheAdminAPI(t *testing.T) {
	f := newFixture(t, 1)
	events := make(chan admin.Alert, 8)
	watcher, err := admin.Dial(f.ctx, admin.Config{Seeds: f.Seeds(), Key: f.AdminKey(), OnEvent: func(e admin.Event) {
		if e.Alert != nil {
			events <- *e.Alert
		}
	}})
	f.must(err)
	defer watcher.Close()
	expect := func(raised bool) {
		t.Helper()
		kinds := map[string]bool{}
		for range 2 {
			select {
			case a := <-events:
				kinds[a.Kind] = a.App == "mail" && a.Raised == raised
			case <-f.ctx.Done():
			}
		}
		if !kinds["mailbox_backlog"] || !kinds["queue_full"] {
			t.Fatalf("the events with raised=%v were %v", raised, kinds)
		}
	}

	f.must(f.shop.Send(f.ctx, "mail", "send", nil, client.Wait()))
	f.post("", numbered("", 20_000)...)
	expect(true)
	if alerts, err := f.Admin().Alerts(f.ctx); err != nil || len(alerts) != 2 || !strings.Contains(alerts[0].Message, "20000 messages") {
		t.Errorf("the alerts are %+v, %v", alerts, err)
	}
	f.eventually(func() error {
		resp, err := http.Get(f.URL(0) + "/metrics")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		for _, line := range []string{`soe_alert{app="mail",kind="mailbox_backlog"} 1`, `soe_alert{app="mail",kind="queue_full"} 1`, `soe_mailbox_waiting{app="mail"} 20000`} {
			if !strings.Contains(string(text), line) {
				err = errors.Join(err, fmt.Errorf("the metrics lack %s", line))
			}
		}
		return err
	})
	f.provide(0, nil)
	expect(false)
}
