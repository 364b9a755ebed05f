package client

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/soe-router/soe/internal/calls"
)

func TestIdleClientsSpreadOutUnlessTheyAreNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ask := func(c *Client) {
			c.lock()
			defer c.unlock()
			c.calledAt = c.now
		}
		const crowd = 200
		clients, waited := make([]*Client, crowd), make(chan struct{}, crowd)
		for i := range clients {
			clients[i] = idleClient(t)
			go func() {
				clients[i].dawdle(t.Context())
				waited <- struct{}{}
			}()
		}
		time.Sleep(maxSpread / 2)
		if synctest.Wait(); len(waited) < crowd/4 || len(waited) > 3*crowd/4 {
			t.Errorf("halfway, %d of %d clients have set out", len(waited), crowd)
		}
		for _, c := range clients {
			ask(c)
		}
		if synctest.Wait(); len(waited) != crowd {
			t.Errorf("only %d of %d clients with a call have set out", len(waited), crowd)
		}
	})
}

// idleClient has had a session, and has no connection and no goroutine.
func idleClient(t *testing.T) *Client {
	c := &Client{start: time.Now().Add(-time.Minute), wakeAt: calls.Never, session: calls.NewSession(calls.Config{})}
	c.status.Session, c.timer = 1, time.AfterFunc(calls.Never, c.tick)
	t.Cleanup(func() { c.timer.Stop() })
	return c
}
