package console

import (
	"testing"
	"time"

	"github.com/soe-router/soe/client/admin"
)

func TestNoKindOfEventPushesOutTheOthers(t *testing.T) {
	var log eventLog
	log.add(time.Now(), admin.SessionEvent{Event: "kicked", Reason: "banned"})
	for i := range uint64(2 * maxEvents) {
		log.add(time.Now(), admin.SessionEvent{Event: "reload"})
		log.add(time.Now(), admin.SessionEvent{Event: "kicked", Reason: "replaced", Session: i})
	}
	all := log.all()
	if len(all) != maxEvents || all[0].Reason != "banned" || all[1].Session != maxEvents+1 {
		t.Errorf("the log has %d events, and starts with %+v", len(all), all[:2])
	}
}
