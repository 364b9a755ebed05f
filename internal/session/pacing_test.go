package session

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/wire"
)

func TestClientsSpreadOutAsTheLeaderAsks(t *testing.T) {
	provider := []Service{{Name: "echo"}}
	crowd := wire.Pacing{SpreadMS: 3000, ActiveSpreadMS: 400}
	for name, c := range map[string]struct {
		services []Service
		pacing   wire.Pacing
		calling  bool
		want     time.Duration
	}{
		"idle consumers":         {want: idleConsumerSpread},
		"a few providers":        {services: provider},
		"a few callers":          {calling: true},
		"idle providers":         {services: provider, pacing: crowd, want: 3 * time.Second},
		"callers in a crowd":     {calling: true, pacing: crowd, want: 400 * time.Millisecond},
		"asked to wait too long": {pacing: wire.Pacing{SpreadMS: 1 << 30}, want: maxSpread},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, waited := startWaiting(t, func(s *Session) {
					s.cfg.Services, s.pacing = c.services, c.pacing
					if c.calling {
						makeCall(s)
					}
				})
				time.Sleep(c.want / 2)
				synctest.Wait()
				if c.want > 0 && (len(waited) < cap(waited)/4 || len(waited) > 3*cap(waited)/4) {
					t.Errorf("halfway, %d of %d clients have begun to search", len(waited), cap(waited))
				}
				time.Sleep(c.want / 2)
				wantAllSearching(t, waited)
			})
		})
	}
}

func TestAShortGraceLeavesTimeForASecondAddress(t *testing.T) {
	s := idleSession(t)
	s.cfg.Services, s.cfg.Grace, s.pacing.SpreadMS = []Service{{Name: "echo"}}, time.Second, 3000
	// The longest jitter comes first, and then the wait for an address that is silent.
	if pace := s.pace(); pace.Spread+pace.Hedge() >= s.cfg.Grace {
		t.Errorf("it waits up to %v, and then %v for its first dial", pace.Spread, pace.Hedge())
	}
}

func TestACallEndsAnIdleClientsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clients, waited := startWaiting(t, func(s *Session) { s.pacing.SpreadMS = 3000 })
		synctest.Wait()
		for _, s := range clients {
			makeCall(s)
		}
		wantAllSearching(t, waited)
	})
}

// startWaiting makes clients wait for their turn to reconnect. Each then sends on the channel.
func startWaiting(t *testing.T, prepare func(*Session)) ([]*Session, chan struct{}) {
	clients := make([]*Session, 200)
	waited := make(chan struct{}, len(clients))
	for i := range clients {
		clients[i] = idleSession(t)
		prepare(clients[i])
		go func() {
			clients[i].reconnectJitter(t.Context())
			waited <- struct{}{}
		}()
	}
	return clients, waited
}

func wantAllSearching(t *testing.T, waited chan struct{}) {
	t.Helper()
	synctest.Wait()
	if len(waited) != cap(waited) {
		t.Errorf("only %d of %d clients have begun to search", len(waited), cap(waited))
	}
}

func makeCall(s *Session) {
	s.lock()
	defer s.unlock()
	s.calledAt = s.now
}

// idleSession has had a session, and has no connection and no goroutine.
func idleSession(t *testing.T) *Session {
	c := &Session{start: time.Now().Add(-time.Minute), timerAt: calls.Never, tables: calls.NewSession(calls.Config{})}
	c.status.Session, c.timer = 1, time.AfterFunc(calls.Never, c.onTimer)
	t.Cleanup(func() { c.timer.Stop() })
	return c
}

func TestTheFirstReleasesLimitOnLoginsIsWaitedOut(t *testing.T) {
	rate := fromWire(wire.Errorf(wire.CodeLimit, `app "shop" is over its limit of 10 logins per second`))
	full := fromWire(wire.Errorf(wire.CodeLimit, `app "shop" has its limit of 10 sessions`))
	if rate.retryAfter == 0 || full.retryAfter != 0 {
		t.Errorf("it waits %v for the rate, and %v for a session", rate.retryAfter, full.retryAfter)
	}
}
