package events

import (
	"slices"
	"testing"

	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/socket"
)

// A recorder keeps the session ids of the heartbeat notices that it is sent.
type recorder struct {
	statistics int
	heard      []uint64
}

func (r *recorder) Send(_ *socket.Batch, f wire.Frame) {
	var notice adminapi.Heartbeats
	if f.Header().Service == adminapi.EventStatistic {
		r.statistics++
	} else if f.Decode(&notice) == nil {
		r.heard = append(r.heard, notice.Sessions...)
	}
}

func (*recorder) Room() body.Room { return body.NewRoom(1<<20, false) }

func TestHeartbeatsAreGatheredOnlyWhileSomeoneWantsThem(t *testing.T) {
	hub, without, with := NewHub(), new(recorder), new(recorder)
	hub.Subscribe(without, false)
	hub.NoteHeartbeat(1)
	hub.Subscribe(with, true)
	hub.NoteHeartbeat(2)
	hub.NoteHeartbeat(2)
	hub.Publish(adminapi.Statistic{})
	hub.Publish(adminapi.Statistic{})
	if !slices.Equal(with.heard, []uint64{2}) || without.heard != nil || without.statistics != 2 {
		t.Errorf("the subscriber with heartbeats got %+v, and the one without %+v", with, without)
	}

	hub.NoteHeartbeat(3)
	hub.Unsubscribe(with)
	hub.NoteHeartbeat(4)
	if len(hub.heard) != 0 {
		t.Errorf("%v are kept for nobody", hub.heard)
	}
}

func TestAnAppWhoseStreamsAloneChangeCountsAsChanged(t *testing.T) {
	for _, changed := range []adminapi.Stats{{Streams: 1}, {StreamBytesIn: 1}, {StreamBytesOut: 1}} {
		if fingerprintOf(changed) == fingerprintOf(adminapi.Stats{}) {
			t.Errorf("%+v would be left out of the next notice", changed)
		}
	}
}

// A counter counts the session events that it is sent, and keeps the last statistic.
type counter struct {
	recorder
	events int
	last   adminapi.Statistic
}

func (c *counter) Send(_ *socket.Batch, f wire.Frame) {
	if f.Header().Service == adminapi.EventRegister {
		c.events++
	} else {
		_ = f.Decode(&c.last)
	}
}

func TestACrowdOfEndpointsIsCountedAndHidesNoOtherEvent(t *testing.T) {
	hub, subscriber := NewHub(), new(counter)
	hub.Subscribe(subscriber, false)
	var b socket.Batch // its time stands still
	for range 250 {
		hub.PublishSession(&b, adminapi.SessionEvent{Event: "reload", Endpoint: "shop"})
	}
	hub.PublishSession(&b, adminapi.SessionEvent{Event: "login", Endpoint: "shop"})
	hub.PublishSession(&b, adminapi.SessionEvent{})
	hub.Publish(adminapi.Statistic{})
	if subscriber.events != 102 || subscriber.last.OmittedEvents != 150 {
		t.Errorf("got %d events, and %d were omitted", subscriber.events, subscriber.last.OmittedEvents)
	}
}
