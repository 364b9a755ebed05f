package edge

import (
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

var errEarlierTerm = errors.New("the leader's term is before one that this node has heard from")

// A leaderTrunk is the edge's end of one trunk. It implements trunk.Handler.
type leaderTrunk struct {
	*trunk.Conn
	link *link
	// state is the leader's latest. greeted is closed once there is one.
	state   atomic.Pointer[trunk.State]
	greeted chan struct{}
	// done is closed after the last message, and err then says why.
	done chan struct{}
	err  error

	// mu guards the fields below. It is taken under a client's lock.
	mu    sync.Mutex
	heard trunk.Channels // those that have sent a heartbeat since the last ping
	flow  flowControl
}

// Receive implements trunk.Handler.
func (t *leaderTrunk) Receive(b *socket.Batch, m trunk.Message) error {
	switch m.Kind {
	case trunk.KindState:
		return t.takeState(m.Body)
	case trunk.KindStarting:
		t.link.startingNotices.Add(1)
	case trunk.KindFanOut:
		return t.fanOut(b, m)
	}
	if c := t.link.client(m.Channel); c != nil {
		return c.receive(b, t, m)
	}
	return nil
}

// takeState refuses a leader that has a successor (edge rule 1).
func (t *leaderTrunk) takeState(body []byte) error {
	state := new(trunk.State)
	if err := json.Unmarshal(body, state); err != nil {
		return err
	}
	accepted := t.link.terms.Accept(state.Term)
	if !accepted {
		return errEarlierTerm
	}
	former := t.state.Swap(state)
	if former == nil {
		close(t.greeted)
	}
	return nil
}

// fanOut gives each of many clients its copy of a frame.
func (t *leaderTrunk) fanOut(b *socket.Batch, m trunk.Message) error {
	channels, f, err := m.FanOut()
	if err != nil {
		return err
	}
	n := 0
	for id := range channels.All {
		if c := t.link.client(id); c != nil {
			if err := c.receive(b, t, trunk.Message{Kind: trunk.KindFrame, Body: f}); err != nil {
				return err
			}
		}
		n++
		if n%flushEvery == 0 {
			b.Flush()
		}
	}
	return nil
}

// Closed implements trunk.Handler.
func (t *leaderTrunk) Closed(err error) {
	t.err = err
	close(t.done)
}

// noteHeartbeat puts a channel on the next list of heartbeats.
func (t *leaderTrunk) noteHeartbeat(id uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heard = t.heard.Add(id)
}

// ping sends the leader a sign of life, and reports whether one has come from there since the last.
func (t *leaderTrunk) ping() bool {
	t.mu.Lock()
	heard := t.heard
	t.heard = nil
	t.mu.Unlock()
	// The node's load is reported once, and not by the leader to itself.
	var load trunk.Load
	if e := t.link.edge; t.link == e.links[0] && t.state.Load().Via != "" {
		load = trunk.Load{Backlogged: e.cfg.Backlogged(), Active: e.cfg.Liveness.Active()}
	}
	t.Send(nil, trunk.KindHeard, 0, trunk.HeardBody(load, heard))
	return t.Tick()
}
