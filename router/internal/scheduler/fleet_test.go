package scheduler

import (
	"fmt"
	"slices"
	"testing"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// A fleet is a fixture that follows a real replicated state, which has the
// departures of endpoints.
type fleet struct {
	*fixture
	state       *fsm.State
	feed        *fsm.Feed
	index, term uint64
}

var fleetOffers = []fsm.Offer{{Name: "charge", ID: charge}, {Name: "lookup", ID: lookup, Idempotent: true}}

func newFleet(t testing.TB, limits Limits) *fleet {
	s := &fleet{fixture: &fixture{TB: t, Scheduler: New(limits)}, state: fsm.New(), term: 1}
	key := make([]byte, 32)
	s.commit(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.MaxLevel}})
	s.commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{
		{Name: "billing", ID: billing, PublicKey: key, MayCall: []string{"*"}},
		{Name: "shop", ID: shop, PublicKey: key, MayCall: []string{"*"}},
	}}})
	s.failOver()
	return s
}

// commit applies a command, and has the scheduler follow it.
func (s *fleet) commit(cmd fsm.Command) {
	data, err := fsm.Encode(cmd)
	if err == nil {
		s.index++
		_, err = s.state.Apply(s.index, s.term, data)
	}
	if err != nil {
		s.Fatal(err)
	}
	for s.feed != nil && len(s.feed.Changes()) > 0 {
		s.Apply(s.fixture, *<-s.feed.Changes())
	}
}

// failOver starts the next term, with a new scheduler.
func (s *fleet) failOver() {
	if s.feed != nil {
		s.feed.Close()
	}
	s.term, s.feed = s.term+1, nil
	s.commit(fsm.Command{Begin: &fsm.Begin{}})
	whole, feed := s.state.Subscribe()
	s.Scheduler, s.feed = New(s.limits), feed
	s.Apply(s.fixture, *whole)
}

// login starts a session, and connects it with a window of 8.
func (s *fleet) login(record fsm.Session) *peer {
	s.sessions++
	record.ID, record.Token = s.sessions, fmt.Sprint("token", s.sessions)
	s.commit(fsm.Command{Login: &fsm.Login{Session: record}})
	return s.connect(s.Session(record.ID), 8)
}

func (s *fleet) endpoint(name string) *peer {
	return s.login(fsm.Session{AppID: billing, Endpoint: name, Services: slices.Clone(fleetOffers)})
}

// tab logs in beside the other sessions of the name.
func (s *fleet) tab(name string) *peer {
	return s.login(fsm.Session{AppID: billing, Endpoint: name, Several: true, Services: slices.Clone(fleetOffers)})
}

func (s *fleet) instance() *peer {
	return s.login(fsm.Session{AppID: billing, Services: slices.Clone(fleetOffers)})
}

func (s *fleet) consumer() *peer { return s.login(fsm.Session{AppID: shop}) }

// expire ends a session, and begins the epoch that counts its departure.
func (s *fleet) expire(p *peer) {
	s.commit(fsm.Command{EndSessions: &fsm.EndSessions{IDs: []uint64{p.session.id}, Reason: fsm.ReasonExpired}})
	s.commit(fsm.Command{AdvanceEpoch: &fsm.AdvanceEpoch{}})
}

// resume connects a client of the last term to this one.
func (s *fleet) resume(p *peer) *peer {
	p.session = s.Session(p.session.id)
	return p.resume(8)
}

// to addresses a call to an endpoint, in the current epoch.
func (s *fleet) to(name string) option {
	return func(m *message) { m.Endpoint, m.Epoch = []byte(name), s.Epoch() }
}

// toAll is to for a broadcast.
func (s *fleet) toAll(name string) option {
	return func(m *message) {
		s.to(name)(m)
		m.ToSn = wire.EveryLogin
	}
}
