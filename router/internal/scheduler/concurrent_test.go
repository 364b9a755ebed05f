package scheduler

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// A channel is a Conn that goroutines can share, and a Batch for such connections.
type channel chan wire.Frame

func (channel) Congested() bool            { return false }
func (channel) Unsent() int                { return 0 }
func (channel) Now() time.Duration         { return 0 }
func (channel) Send(to Conn, f wire.Frame) { to.(channel) <- slices.Clone(f) }

func (c channel) SendAll(to []Conn, f wire.Frame) {
	for _, conn := range to {
		c.Send(conn, f)
	}
}

// Two apps call each other, so a fault in the order of locks would show.
func TestEveryCallIsAnsweredWhileSessionsComeAndGo(t *testing.T) {
	const callers, rounds, depth = 4, 300, 8
	var batch channel
	s, apps := newFixture(t, largeLimits), []uint16{billing, shop}
	for _, id := range apps {
		s.apply(fsm.Change{Apps: []*fsm.App{{Name: fmt.Sprint(id), ID: id, MayCall: []string{"*"}, Services: billingServices}}})
	}
	handle := func(session *Session, conn channel, m message) {
		if err := session.Handle(batch, conn, m.frame()); err != nil {
			t.Error(err)
		}
	}
	connect := func(session *Session) channel {
		conn := make(channel, 2*callers*depth)
		session.Attach(batch, conn, 2, allFeatures, wire.Frame("welcome"))
		<-conn // the welcome
		return conn
	}

	var calling, serving sync.WaitGroup
	stop := make(chan struct{})
	for i := range 4 {
		session := s.start(apps[i%2], uint8(1+i), billingOffers...)
		conn := connect(session)
		serving.Go(func() {
			for n := 1; ; n++ {
				select {
				case f := <-conn:
					e, _ := f.Envelope()
					handle(session, conn, message{f.Header().Reply(wire.KindResponse), e})
				case <-stop:
					return
				}
				if n%50 == 0 {
					session.Detach(batch, conn)
					conn = connect(session)
				}
			}
		})
	}
	var echoed atomic.Int64
	for i := range callers {
		session := s.start(apps[i%2], 0)
		conn, p := connect(session), new(peer)
		calling.Go(func() {
			for round := range rounds {
				payload := fmt.Sprint(i, round)
				for n := range depth {
					m := p.request(payload, keyed("ab"[:n%3]), toService(charge+int16(n%2)))
					m.ToID, m.Slot = apps[(round+n)%2], uint16(n)
					handle(session, conn, m)
				}
				for range depth {
					if e, _ := (<-conn).Envelope(); string(e.Payload) == payload {
						echoed.Add(1)
					}
				}
			}
		})
	}
	calling.Go(func() {
		for id := range uint64(rounds) {
			transient := &fsm.Session{ID: 1000 + id, AppID: billing, Sn: 9, Services: billingOffers}
			s.Apply(batch, fsm.Change{Started: []*fsm.Session{transient}})
			s.Tick(batch)
			s.AllStats()
			s.Apply(batch, fsm.Change{Ended: []fsm.Ending{{Session: transient}}})
		}
	})
	calling.Wait()
	close(stop)
	serving.Wait()
	if got, want := echoed.Load(), int64(callers*rounds*depth); got != want {
		t.Errorf("%d of %d calls got their own payload back", got, want)
	}
	s.expectNoUsage()
}
