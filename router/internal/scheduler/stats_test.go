package scheduler

import (
	"reflect"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
)

func TestStatsCountTrafficOutcomesAndLoad(t *testing.T) {
	s := newFixture(t, largeLimits)
	p, c := s.provider(1, 1), s.caller(shop)
	s.caller(shop).drop()
	c.call("four")
	s.advance(3 * time.Millisecond)
	p.serve("four")
	c.call("x", toService(unserved))
	c.call("handed")
	c.call("queued")

	status := s.Inspect(billing)
	status.Latency = nil
	for name, pair := range map[string][2]any{
		"billing": {status.Stats, adminapi.Stats{
			Online: 1, MessagesIn: 2, BytesIn: 10, MessagesOut: 1, BytesOut: 4, Queued: 1, InFlight: 1,
			Outcomes: adminapi.Outcomes{Calls: 2, Errors: map[string]uint64{"no_service": 1}, LatencySum: 3000},
		}},
		"its callers": {status.Callers, []adminapi.CallerStats{{App: "shop", Calls: 2, Errors: 1}}},
		"its instances": {status.Instances, []adminapi.InstanceStats{{
			Sn: 1, Session: 1, Connected: true, Window: 1, InFlight: 1, Calls: 1, Latency: status.Services[0].Latency, LatencySum: 3000,
		}}},
		"their numbers":    {s.Instances(billing), []int{1}},
		"calls of charge":  {status.Services[0].Calls, uint64(1)},
		"shop's sessions":  {s.Stats(shop).Online, 1},
		"shop's bytes out": {s.Stats(shop).BytesOut, uint64(17)},
		"shop's frames in": {s.Stats(shop).MessagesIn, uint64(2)},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %+v, want %+v", name, pair[0], pair[1])
		}
	}
}

func TestTotalsOutliveARemovedApp(t *testing.T) {
	s := newFixture(t, largeLimits)
	p := s.provider(1, 1)
	s.caller(shop).call("a")
	p.serve("a")
	p.leave()
	s.apply(fsm.Change{RemovedApps: []*fsm.App{{ID: billing}}})
	if apps, total := s.AllStats(); len(apps) != 2 || total.Calls != 1 {
		t.Errorf("there are %d apps and %d calls", len(apps), total.Calls)
	}
}
