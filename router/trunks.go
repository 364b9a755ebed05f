package router

import (
	"errors"
	"net"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// This file is the leader's side of the trunks. Each channel becomes a conn.

var errTermOver = errors.New("the term is over")

// An edgeTrunk makes the conns of one trunk. It implements trunk.Leader.
type edgeTrunk struct {
	term *term
	via  string // the edge's node, or empty for the leader's own
}

// A nodeTrunk is an open trunk, with the via of its edgeTrunk.
type nodeTrunk struct {
	*trunk.Server
	via      string
	setPlace // in term.trunks
}

// serveTrunk takes a trunk from the named node, and returns when that or the term ends.
func (t *term) serveTrunk(nc net.Conn, via string) {
	r := t.router
	server, err := r.trunks.Serve(nc, edgeTrunk{t, via}, r.cfg.Limits.maxOutput(), r.cfg.Limits.trunkBytes())
	if err != nil {
		return
	}
	open := &nodeTrunk{Server: server, via: via}
	t.trunks.add(open)
	defer t.trunks.remove(open)
	ticker := time.NewTicker(trunk.PingInterval)
	defer ticker.Stop()
	for {
		l := r.leadership.Load()
		server.SendJSON(nil, trunk.KindState, 0, trunk.State{
			LeaderChange: wire.LeaderChange{Term: t.number, Node: r.cfg.Node, Leader: r.cfg.Address, Via: via, Epoch: t.scheduler.Epoch()},
			Crowd:        t.crowd(), SteppedDown: l.accepting != t,
		})
		select {
		case <-ticker.C:
			server.Tick()
		case <-l.replaced:
		case <-server.Done():
			r.log.Debug("a trunk has ended", "edge", via, "error", server.Err())
			return
		case <-t.ctx.Done():
			server.Close(errTermOver)
			return
		}
	}
}

func (e edgeTrunk) newConn(ch *trunk.Channel, address string) *conn {
	c := e.term.newConn(origin{address, e.via})
	c.sock, c.channel = ch, ch
	return c
}

// Open implements trunk.Leader.
func (e edgeTrunk) Open(b *socket.Batch, ch *trunk.Channel, opening trunk.Opening) trunk.Client {
	t, c, l := e.term, e.newConn(ch, opening.Address), e.term.router.leadership.Load()
	if l.accepting != t {
		c.goAway(wire.CodeMoved, "this node no longer leads")
		return c
	}
	t.conns.add(c)
	if opening.Nonce == nil {
		c.Send(b, t.hello(c, l))
	} else {
		copy(c.nonce[:], opening.Nonce)
	}
	return c
}

// Reattach implements trunk.Leader. Whatever is wrong with a ticket, its client is only
// told to move. Its own login then gets the reason, from a leader that has made sure of it.
func (e edgeTrunk) Reattach(b *socket.Batch, ch *trunk.Channel, encoded []byte) trunk.Client {
	var k ticket
	encoded = slices.Clone(encoded) // the trunk reuses its buffer
	err := k.decode(encoded)
	t, c := e.term, e.newConn(ch, k.Address)
	c.reattached, c.sentLogin, c.ticket, c.batch.frames = true, true, encoded, b
	if err == nil {
		t.conns.add(c)
		err = c.reattach(&c.batch, &k)
	}
	if err != nil {
		c.goAway(wire.CodeMoved, "the session could not be attached again: "+err.Error())
	} else {
		t.router.logins.add("reattached")
	}
	return c
}
