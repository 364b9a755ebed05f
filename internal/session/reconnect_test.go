package session

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/calls"
)

func TestIdleClientsSpreadOutUnlessTheyAreNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		makeCall := func(c *Session) {
			c.lock()
			defer c.unlock()
			c.calledAt = c.now
		}
		const total = 200
		clients, waited := make([]*Session, total), make(chan struct{}, total)
		for i := range clients {
			clients[i] = idleSession(t)
			go func() {
				clients[i].reconnectJitter(t.Context())
				waited <- struct{}{}
			}()
		}
		time.Sleep(maxReconnectJitter / 2)
		synctest.Wait()
		if len(waited) < total/4 || len(waited) > 3*total/4 {
			t.Errorf("halfway, %d of %d clients have begun to search", len(waited), total)
		}
		for _, c := range clients {
			makeCall(c)
		}
		synctest.Wait()
		if len(waited) != total {
			t.Errorf("only %d of %d clients with a call have begun to search", len(waited), total)
		}
	})
}

// idleSession has had a session, and has no connection and no goroutine.
func idleSession(t *testing.T) *Session {
	c := &Session{start: time.Now().Add(-time.Minute), timerAt: calls.Never, tables: calls.NewSession(calls.Config{})}
	c.status.Session, c.timer = 1, time.AfterFunc(calls.Never, c.onTimer)
	t.Cleanup(func() { c.timer.Stop() })
	return c
}
