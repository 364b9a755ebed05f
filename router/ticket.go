package router

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/trunk"
	"github.com/soe-router/soe/socket"
)

// A ticket is all that a login has proved and asked for, beyond its replicated session.
// The edge that holds the connection keeps it, and presents it in place of a LOGIN when
// its trunk has changed. It never reaches a client, and only a node that has proved the
// cluster key can present one, so it needs no signature.
//
// A leader of another release may read it. So it may gain fields at the end of its
// encoding, and a change of meaning needs a new ticketVersion.
type ticket struct {
	Version int
	Session uint64
	Order   loginOrder
	Address string
	Window  int
	// Features has a bit for each of ticketFeatures.
	Features   uint32
	Heartbeats liveness.Plan
	// MaxPayload is what the client was told, and its other limits follow from that.
	MaxPayload int
	// Key is what the login, or its last renewal, has proved.
	Key *credential
}

const ticketVersion = 1

// ticketFeatures are the features that a ticket records. New ones go at the end.
var ticketFeatures = []string{wire.FeatureReceipts, wire.FeatureStreams, wire.FeaturePacing, wire.FeatureTrunks, wire.FeatureEndpoints}

// A loginOrder is the term of a login and its number in that term. A client leaves one
// connection before it logs in on the next, so of a session's tickets only the one with
// the latest order can be that of a connection in use.
type loginOrder [2]uint64

func (o loginOrder) before(other loginOrder) bool {
	return cmp.Or(cmp.Compare(o[0], other[0]), cmp.Compare(o[1], other[1])) < 0
}

// newTicket returns the ticket of a login that has got the session.
func (l *login) newTicket(s *session) *ticket {
	k := &ticket{
		Version: ticketVersion, Session: s.ID, Order: s.lastLogin, Address: l.conn.from.address, Window: l.window,
		Heartbeats: l.conn.heartbeats,
		MaxPayload: l.term.router.cfg.Limits.MaxPayload, Key: l.key,
	}
	for i, feature := range ticketFeatures {
		if l.HasFeature(feature) || feature == wire.FeatureReceipts && l.GivesReceipts() {
			k.Features |= 1 << i
		}
	}
	return k
}

// login is the inverse of newTicket. It returns the login as it was once its signature had been checked.
func (k *ticket) login(c *conn, s *session) *login {
	l := &login{term: c.term, conn: c, ticket: k, window: k.Window, key: k.Key}
	l.App, l.Endpoint = s.app, s.Endpoint
	for i, feature := range ticketFeatures {
		if k.Features&(1<<i) != 0 {
			l.Features = append(l.Features, feature)
		}
	}
	return l
}

// reattach attaches the ticket's session to c. Keys and bans are checked as at any login.
func (c *conn) reattach(b *batch, k *ticket) error {
	t := c.term
	if k.Version != ticketVersion || k.MaxPayload != t.router.cfg.Limits.MaxPayload {
		return errors.New("the new leader has other limits, or is of another release")
	}
	if t.state().Session(k.Session) == nil {
		return errSessionExpired()
	}
	s := t.sessions.byID(k.Session)
	if s == nil {
		return errSessionExpired()
	}
	t.overload.noteReattach()
	if err := t.sessions.attach(b, k.login(c, s), s.ID); err != nil {
		return err
	}
	c.announceRotation(b)
	return nil
}

// isOvertaken reports whether the session's client has since logged in on another connection.
// The caller holds the lock of the session table.
func (l *login) isOvertaken(s *session) bool {
	if l.ticket != nil {
		return l.ticket.Order.before(s.lastLogin)
	}
	// A login that the client gave up can be overtaken by its next one, but not by a ticket.
	old := s.attachment.Load().conn
	return old != nil && !old.reattached && old.opened.After(l.conn.opened)
}

// announce tells the edge that holds the connection, if one does, that the login has got
// the session. It returns the client's answer, which is nil for a ticket.
func (l *login) announce(b *socket.Batch, s *session) wire.Frame {
	c := l.conn
	if l.ticket != nil {
		c.channel.SendToEdge(b, trunk.KindReattached, nil)
		return nil
	}
	if c.channel == nil {
		return l.welcome(s)
	}
	k := l.newTicket(s)
	// An admin's requests cannot all be repeated, so the console gets no ticket.
	if s.AppID != fsm.ConsoleID {
		c.ticket = k.encode()
	}
	endpoint := ""
	if s.Endpoint != "" && !s.CallOnly {
		endpoint = names.JoinAddress(s.Endpoint, s.app)
	}
	body, _ := json.Marshal(trunk.Login{
		App: s.AppID, Endpoint: endpoint, MaxLength: c.room.Frame, Bytes: l.term.router.cfg.Limits.callerBytes(),
		Notices: l.HasFeature(wire.FeatureTrunks), Heartbeats: k.Heartbeats, Ticket: c.ticket,
	})
	c.channel.SendToEdge(b, trunk.KindLoggedIn, body)
	return l.welcome(s)
}

// amendTicket changes the connection's ticket, if it has one. It must be called before
// the request that causes the change is answered, since the edge repeats a request only
// until then. The caller must not hold the lock of the session table.
func (c *conn) amendTicket(b *socket.Batch, change func(*ticket)) {
	if c.channel == nil {
		return
	}
	c.term.sessions.mu.Lock()
	defer c.term.sessions.mu.Unlock()
	var k ticket
	if err := k.decode(c.ticket); err != nil {
		return // it has none
	}
	change(&k)
	c.ticket = k.encode()
	c.channel.SendToEdge(b, trunk.KindTicket, c.ticket)
}

// confirmLeadership keeps a client that may have acted in a later term from resuming in
// this one (failover rule 1). An edge cannot tell a client without wire.FeatureTrunks of
// a new term, so that client cannot refuse a deposed leader by itself.
func (l *login) confirmLeadership() error {
	if l.HasFeature(wire.FeatureTrunks) || l.term.state().Level() < fsm.Level1 {
		return nil
	}
	return l.term.verify()
}
