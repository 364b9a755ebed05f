package fsm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func newEndpointLog(t testing.TB) *testLog {
	l := newLog(t, "till")
	l.must(Command{RaiseLevel: &RaiseLevel{To: Level1}})
	return l
}

// loginAs starts a session of an endpoint that offers one service.
func loginAs(name string, id uint64, changes ...func(*Session)) Command {
	c := login(id, 0, Offer{Name: "price"})
	c.Login.Session.Endpoint = name
	for _, change := range changes {
		change(&c.Login.Session)
	}
	return c
}

func several(s *Session)  { s.Several = true }
func callOnly(s *Session) { s.CallOnly, s.Services = true, nil }

func lowerEndpointLimits(t *testing.T, offline, changes int) {
	oldOffline, oldChanges := maxOfflineEndpoints, maxPresenceChanges
	maxOfflineEndpoints, maxPresenceChanges = offline, changes
	t.Cleanup(func() { maxOfflineEndpoints, maxPresenceChanges = oldOffline, oldChanges })
}

// history returns the changes after a revision as text, or "gone".
func (l *testLog) history(after uint64) (text string) {
	changes, complete := l.Snapshot().PresenceChanges(2, after)
	if !complete {
		return "gone"
	}
	for c := range changes {
		text += fmt.Sprintf("%d:%s=%t ", c.Revision, c.Name, c.Online)
	}
	return text
}

func TestEndpointsWaitForTheirLevel(t *testing.T) {
	l := newLog(t, "till")
	l.refuses(loginAs("a", 1), CodeUnavailable, "upgraded")
	l.refuses(ban(Ban{App: "a@till"}), CodeUnavailable, "upgraded")
	l.refuses(end(ReasonKeyExpired, 1), CodeBadRequest, "no reason")
}

func TestTheNewerLoginReplacesTheOlderAndTheEndpointStaysOnline(t *testing.T) {
	l := newEndpointLog(t)
	l.must(loginAs("a", 1))
	l.must(loginAs("a", 2, callOnly))
	atLimit := loginAs("a", 3)
	atLimit.Login.MaxSessions = 2
	equal(t, "sn", l.must(atLimit).Session.Sn, 0)
	equal(t, "ended", fmt.Sprint(len(l.last.Ended), l.last.Ended[0].Session.ID, l.last.Ended[0].Reason), "1 1replaced")
	equal(t, "sessions", l.Snapshot().Endpoint(2, "a").Sessions, []uint64{3})
	equal(t, "history", l.history(0), "1:a=true ")
	equal(t, "online", l.Snapshot().OnlineEndpoints(), 1)
	l.must(end(ReasonLogout, 3))
	equal(t, "history", l.history(1), "2:a=false ")
}

func TestSeveralLoginsStandTogetherOnlyIfAllSaySo(t *testing.T) {
	l := newEndpointLog(t)
	l.must(loginAs("a", 100))
	for id := range uint64(MaxEndpointSessions + 1) {
		l.must(loginAs("a", id+1, several))
	}
	sessions := l.Snapshot().Endpoint(2, "a").Sessions
	equal(t, "count and oldest", []uint64{uint64(len(sessions)), sessions[0]}, []uint64{MaxEndpointSessions, 2})
	l.must(loginAs("a", 200))
	equal(t, "sessions", l.Snapshot().Endpoint(2, "a").Sessions, []uint64{200})
}

func TestADepartureCountsForItsEndpointAloneAndSharesAnEpoch(t *testing.T) {
	l := newEndpointLog(t)
	for id, name := range []string{"a", "b", "c", "d"} {
		l.must(loginAs(name, uint64(id+1)))
	}
	l.must(end(ReasonExpired, 1))
	l.must(end(ReasonKicked, 2))
	l.must(Command{Leave: &Leave{ID: 3, Unconfirmed: []uint64{4}}})
	s := l.Snapshot()
	departures := []uint32{
		s.EndpointDeparture(2, "a", 9), s.EndpointDeparture(2, "b", 9), s.EndpointDeparture(2, "c", 4),
		s.EndpointDeparture(2, "c", 9), s.EndpointDeparture(2, "d", 9), s.EndpointDeparture(2, "never", 9),
	}
	equal(t, "departures", departures, []uint32{2, 2, 2, 0, 0, 0})
	equal(t, "the app's departure, the epoch and whether one is due", fmt.Sprint(s.App("till").LastDeparture, l.last.Epoch, s.EpochDue()), "1 1 true")
	l.must(Command{AdvanceEpoch: &AdvanceEpoch{}})
	l.must(Command{AdvanceEpoch: &AdvanceEpoch{}})
	equal(t, "the epoch and whether one is due", fmt.Sprint(l.last.Epoch, l.Snapshot().EpochDue()), "2 false")
}

func TestWhatIsForgottenIsStillAccountedFor(t *testing.T) {
	lowerEndpointLimits(t, 1, 3)
	l := newEndpointLog(t)
	l.must(login(9, 0, Offer{Name: "other"}))
	l.must(loginAs("a", 1))
	l.must(loginAs("b", 2))
	l.must(end(ReasonLogout, 9, 1, 2))
	equal(t, "the record of the one longest away", l.Snapshot().Endpoint(2, "a"), nil)
	equal(t, "its departure", l.Snapshot().EndpointDeparture(2, "a", 0), 3)
	equal(t, "histories", []string{l.history(0), l.history(1), l.history(4), l.history(5)}, []string{"gone", "2:b=true 3:a=false 4:b=false ", "", "gone"})

	l.must(Command{DeleteApp: &DeleteApp{Name: "till"}})
	l.must(put(AppSpec{Name: "till", ID: 2, PublicKey: key(1)}))
	l.must(loginAs("b", 3))
	equal(t, "a departure from the removed app", l.Snapshot().EndpointDeparture(2, "b", 0), 3)
	equal(t, "histories", []string{l.history(4), l.history(0)}, []string{"gone", "6:b=true "})
}

func TestAServiceThatAnEndpointOffersIsNotFreed(t *testing.T) {
	l := newEndpointLog(t)
	l.must(loginAs("a", 1))
	free := Command{FreeServices: &FreeServices{App: 2, IDs: []int16{1}}}
	l.must(free)
	equal(t, "services", len(l.Snapshot().App("till").Services), 1)
	l.must(end(ReasonLogout, 1))
	l.must(free)
	equal(t, "services", len(l.Snapshot().App("till").Services), 0)
}

func TestARestoredStateTreatsEndpointsAlike(t *testing.T) {
	lowerEndpointLimits(t, 2, 5)
	random := rand.New(rand.NewPCG(1, 2))
	original, restored := newEndpointLog(t), newEndpointLog(t)
	for id := uint64(1); id <= 400; id++ {
		name, earlier := fmt.Sprint("e", random.IntN(6)), id-uint64(random.IntN(6))
		commands := []Command{
			loginAs(name, id), loginAs(name, id, several), loginAs(name, id, callOnly), end(ReasonExpired, earlier, earlier-1),
			{Leave: &Leave{ID: earlier, Unconfirmed: []uint64{id - 1}}}, {AdvanceEpoch: &AdvanceEpoch{}},
		}
		c := commands[random.IntN(len(commands))]
		original.must(c)
		restored.must(c)
		_, want := original.Hash()
		_, got := restored.Hash()
		equal(t, "hash", got, want)
		equal(t, "totals", restored.Snapshot().endpoints.totals.get(2), original.Snapshot().endpoints.totals.get(2))

		var file bytes.Buffer
		if err := restored.Snapshot().Write(&file); err != nil {
			t.Fatal(err)
		}
		if err := restored.Restore(&file); err != nil {
			t.Fatal(err)
		}
	}
}

func TestANameHasALimitOfSessionsThatOnlyCall(t *testing.T) {
	l := newEndpointLog(t)
	for id := range uint64(MaxCallOnlySessions) {
		l.must(loginAs("a", id+1, callOnly))
	}
	l.refuses(loginAs("a", 100, callOnly), CodeLimit, "a@till has reached the limit of 64")
	l.must(loginAs("a", 101))
	l.must(loginAs("aa", 102, callOnly))
}

func TestAnEndpointThatExpiresWasLastSeenWhenTheLeaderSays(t *testing.T) {
	l := newEndpointLog(t)
	l.must(loginAs("a", 1))
	l.must(loginAs("b", 2))
	expiry, earlier := end(ReasonExpired, 1, 2), noon.Add(-time.Minute)
	expiry.EndSessions.LastSeen = map[uint64]time.Time{1: earlier}
	l.must(expiry)
	equal(t, "last seen", []time.Time{l.Snapshot().Endpoint(2, "a").Since, l.Snapshot().Endpoint(2, "b").Since}, []time.Time{earlier, noon})
}

func TestEndpointsKeysLeaveRoomForTheServicesOfInstances(t *testing.T) {
	l := newEndpointLog(t)
	offering := func(first, n int) func(*Session) {
		return func(s *Session) {
			s.Services = nil
			for i := range n {
				s.Services = append(s.Services, Offer{Name: fmt.Sprint("s", first+i)})
			}
		}
	}
	check := func(first, n int) string {
		added, err := l.Snapshot().CheckEndpointOffers(l.Snapshot().App("till"), &loginAs("b", 2, offering(first, n)).Login.Session, 64)
		return fmt.Sprint(added, " ", err)
	}
	l.must(loginAs("a", 1, offering(0, maxEndpointOffers-1)))
	equal(t, "one more", check(maxEndpointOffers-5, 5), "1 <nil>")
	equal(t, "two more", check(maxEndpointOffers-5, 6), `0 the endpoints of app "till" have reached the limit of 512 different services`)
}
