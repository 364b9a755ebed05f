package edge

import (
	"encoding/binary"
	"time"

	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// Both ends always read their trunk, so no client can hold up another. Instead, each
// direction limits what one client adds.
//
// Towards the client, the leader counts the bytes that it has sent on a channel, and the
// edge returns credit for those that have left the socket's output. The leader then treats
// a slow client as it would one on a socket of its own.
//
// Towards the leader, a client that sends much while the trunk is behind is not read until
// the trunk has caught up. TCP passes that on to the client. But each has added a whole frame
// by then, so past Config.TrunkBytes such a client is closed instead.

const (
	// flowInterval is how often credit is returned, and a full trunk is looked at.
	flowInterval = 2 * time.Millisecond
	// stalledInterval takes its place for a client that has read nothing since the last time.
	stalledInterval = 50 * time.Millisecond
	// A trunk is full from fullBacklog bytes of output, until half of that is left.
	fullBacklog = 4 << 20
	// fullAllowance is what each client may add to a full trunk.
	fullAllowance = 16 << 10
)

// A flowControl is the work that a trunk's timer has to do.
type flowControl struct {
	scheduled bool
	// creditors are the clients that have trunk.CreditStep or more of uncredited bytes.
	creditors []*client
	// drained is set while clients are paused, and is closed when they may go on.
	drained chan struct{}
}

// schedule has controlFlow run soon. The caller holds t.mu.
func (t *leaderTrunk) schedule() {
	if !t.flow.scheduled {
		t.flow.scheduled = true
		time.AfterFunc(flowInterval, t.controlFlow)
	}
}

// controlFlow returns credit, and lets paused clients go on. It runs until neither is
// left to do, which the end of the trunk brings about too.
func (t *leaderTrunk) controlFlow() {
	t.mu.Lock()
	creditors := t.flow.creditors
	t.flow.scheduled, t.flow.creditors = false, nil
	if t.flow.drained != nil && t.Backlog() < fullBacklog/2 {
		close(t.flow.drained)
		t.flow.drained = nil
	} else if t.flow.drained != nil {
		t.schedule()
	}
	t.mu.Unlock()
	t.returnCredit(creditors)
}

// returnCredit returns what it can for each of the clients, and sees that they are visited again.
func (t *leaderTrunk) returnCredit(creditors []*client) {
	var stalled []*client
	forEach(creditors, func(b *socket.Batch, c *client) {
		isStalled := c.returnCredit(b, t)
		if isStalled {
			stalled = append(stalled, c)
		}
	})
	if len(stalled) > 0 {
		time.AfterFunc(stalledInterval, func() { t.returnCredit(stalled) })
	}
}

// addUncredited counts bytes that have come for the client. The caller holds c.mu.
func (c *client) addUncredited(n int) {
	before := c.uncredited
	c.uncredited += n
	if before < trunk.CreditStep && c.uncredited >= trunk.CreditStep {
		t := c.trunk
		t.mu.Lock()
		defer t.mu.Unlock()
		t.flow.creditors = append(t.flow.creditors, c)
		t.schedule()
	}
}

// returnCredit tells the leader how many bytes have left the socket's output. If none have,
// it reports that, and the caller must call it again.
func (c *client) returnCredit(b *socket.Batch, t *leaderTrunk) (stalled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trunk != t {
		return false
	}
	_, waiting := c.sock.Backlog()
	if waiting >= c.uncredited {
		return true
	}
	t.Send(b, trunk.KindCredit, c.id, binary.BigEndian.AppendUint32(nil, uint32(c.uncredited-waiting)))
	c.uncredited = 0
	c.addUncredited(waiting)
	return false
}

// overfills reports whether the trunk has no room for a frame of the client's. The caller holds c.mu.
func (c *client) overfills(size int) bool {
	return c.addedToFull+size > fullAllowance && c.trunk != nil && c.trunk.Backlog() >= max(c.link.edge.cfg.TrunkBytes, fullBacklog)
}

// pauseIfFull is called after each frame from the client. The caller holds c.mu.
func (c *client) pauseIfFull(size int) {
	t := c.trunk
	if t == nil || t.Backlog() < fullBacklog {
		c.addedToFull = 0
		return
	}
	c.addedToFull += size
	if c.addedToFull <= fullAllowance {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flow.drained == nil {
		t.flow.drained = make(chan struct{})
		t.schedule()
	}
	c.pausedUntil = t.flow.drained
	c.sock.PauseInput(c.pausedUntil)
}

// isPaused reports whether the client's bytes are left unread. The caller holds c.mu.
func (c *client) isPaused() bool {
	select {
	case <-c.pausedUntil:
		return false
	default:
		return c.pausedUntil != nil
	}
}
