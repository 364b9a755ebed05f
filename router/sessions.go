package router

import (
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/deadline"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/banlist"
	"github.com/soe-router/soe/router/internal/body"
	"github.com/soe-router/soe/router/internal/events"
	"github.com/soe-router/soe/router/internal/liveness"
	"github.com/soe-router/soe/router/internal/presence"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/socket"
)

// maxClosed is how many closed connections are remembered for the admins.
const maxClosed = 1000

// A session is a replicated session with what only the leader knows of it.
type session struct {
	*fsm.Session
	app   string             // the name of its app
	route *scheduler.Session // takes the frames of its calls
	// keyExpiry is its place in the table's accessIndex, if it has an endpoint's key.
	keyExpiry deadline.Entry[session]
	// keyExpired says that it is being ended for that reason. The table's lock guards it.
	keyExpired bool
	// attachment is replaced under the table's lock, and may be read without it.
	attachment atomic.Pointer[attachment]
	// lastLogin is that of its latest connection in this term. The table's lock guards it.
	lastLogin loginOrder
	setPlace  // in the table's detached
}

// client returns whose session it is: an app, or "NAME@APP".
func (s *session) client() string { return names.JoinAddress(s.Endpoint, s.app) }

// An attachment is a session's connection, or what is left of its last one. It
// never changes.
type attachment struct {
	conn *conn // nil while the session is detached
	from origin
	// key is that of the last login or renewal. It is nil until the session has
	// logged in or resumed in this term.
	key *credential
	// lastHeartbeat is the last one on a connection that has closed.
	lastHeartbeat time.Time
	// lastRead is when that connection last had input, or when this leader learned of the session.
	lastRead time.Time
	// expires is the end of a detached session's grace.
	expires time.Time
	// unaware says that a detached session's client may not know that its connection has ended.
	unaware bool
	// evictable is when a login that wants a detached session's instance number may
	// end it. It is zero unless the client itself may have closed the connection.
	evictable time.Time
}

// relayEvictionDelay lets a client resume whose relay has died, which the leader
// cannot tell from the death of the client.
const relayEvictionDelay = time.Second

// evictableAfter returns the evictable of a session whose connection has just ended.
func evictableAfter(c *conn, reason string, now time.Time) time.Time {
	switch {
	case reason != reasonClosed && reason != reasonBroken:
		return time.Time{} // the router closed it, so the client may be about to resume
	case c.from.via != "":
		return now.Add(relayEvictionDelay)
	}
	return now
}

// heartbeatSeen returns when this leader last had a heartbeat of the session's.
func (a *attachment) heartbeatSeen() time.Time {
	if a.conn != nil {
		if at := a.conn.lastHeartbeat.Load(); at != 0 {
			return time.Unix(0, at).UTC()
		}
	}
	return a.lastHeartbeat
}

// lastSeen returns when the session's client was last known to be there.
func (a *attachment) lastSeen() time.Time {
	if a.conn == nil {
		return a.lastRead.UTC()
	}
	return slices.MaxFunc([]time.Time{a.lastRead, a.conn.sock.LastRead(), a.heartbeatSeen()}, time.Time.Compare).UTC()
}

// A sessionTable ties the connections of a term to the replicated sessions.
//
// Only its accessIndex is its own. The replicated state finds a session by token or
// instance number, and lists them all. The scheduler finds one by id, and holds
// the leader's *session as its Owner.
type sessionTable struct {
	scheduler *scheduler.Scheduler
	events    *events.Hub
	watches   *presence.Hub
	log       *slog.Logger

	// These are changed under mu, and may be read or scanned without it.
	state    atomic.Pointer[appliedState]
	detached set[*session] // those whose grace is running

	// mu orders apply, attach and detach, and guards the fields below. It is taken
	// before the scheduler's locks, and never for a call, a heartbeat or a scan.
	mu     sync.Mutex
	access accessIndex
	logins uint64 // how many have attached a session
	// closed is oldest first. Its entries are never overwritten, so a copy of the
	// slice can be read without the lock.
	closed []adminapi.Session
}

func newSessionTable(r *Router, sched *scheduler.Scheduler, hub *events.Hub) *sessionTable {
	t := &sessionTable{scheduler: sched, events: hub, watches: presence.NewHub(), log: r.log, access: newAccessIndex()}
	t.state.Store(&appliedState{adminKeys: r.adminKeys})
	return t
}

// byID returns nil once the session has ended. Without the lock, the id must come
// from the table's state, since a session that is just starting has no Owner yet.
func (t *sessionTable) byID(id uint64) *session {
	if route := t.scheduler.Session(id); route != nil {
		return route.Owner.(*session)
	}
	return nil
}

// of yields the sessions of the records, unless they have ended. It holds no lock between them.
func (t *sessionTable) of(records iter.Seq[*fsm.Session]) iter.Seq[*session] {
	return func(yield func(*session) bool) {
		for record := range records {
			if s := t.byID(record.ID); s != nil && !yield(s) {
				return
			}
		}
	}
}

// apply passes a committed change to the scheduler, closes the connections of the
// sessions that it ends, and starts its new ones detached.
func (t *sessionTable) apply(b *batch, change *fsm.Change) {
	next := t.state.Load().after(change)
	t.mu.Lock()
	defer t.mu.Unlock()
	ended := make([]*session, len(change.Ended))
	for i, ending := range change.Ended {
		ended[i] = t.byID(ending.Session.ID) // while the scheduler still has it
	}
	t.scheduler.Apply(b, *change)
	for i, s := range ended {
		t.end(b.frames, s, change.Ended[i].Reason, next.bans)
	}
	for _, record := range change.Started {
		t.start(b.frames, record, next.AppByID(record.AppID).Name)
		if record.SlowStart != 0 {
			t.scheduler.Session(record.ID).SetAge(b, b.frames.Now().Sub(record.Started))
		}
	}
	// The state goes last, so that no client learns an id that the scheduler lacks.
	t.state.Store(next)
	t.watches.Follow(change)
}

func (t *sessionTable) start(b *socket.Batch, record *fsm.Session, app string) {
	s := &session{Session: record, app: app, route: t.scheduler.Session(record.ID)}
	s.route.Owner = s
	// After a failover, its client may need some heartbeats to notice that the old
	// leader is gone. The grace comes on top of those.
	expires := b.Now().Add(record.Grace + liveness.SilentIntervals*record.Heartbeat)
	inherited := t.state.Load().Snapshot == nil // this is the term's first change
	s.attachment.Store(&attachment{from: origin{address: record.Address}, lastRead: b.Now(), expires: expires, unaware: inherited})
	t.detached.add(s)
	t.events.PublishSession(b, s.event("login", ""))
}

// end tells the admins and the client that a session is over.
func (t *sessionTable) end(b *socket.Batch, s *session, reason string, bans *banlist.List) {
	t.detached.remove(s)
	t.access.remove(s)
	switch reason {
	case fsm.ReasonLogout, fsm.ReasonExpired, fsm.ReasonKicked:
		t.events.PublishSession(b, s.event(reason, ""))
	default:
		t.events.PublishSession(b, s.event(fsm.ReasonKicked, reason))
	}
	t.log.Debug("session ended", "app", s.app, "session", s.ID, "reason", reason)

	last := s.attachment.Load()
	c := last.conn
	if c == nil {
		// No connection will close with this reason. An expiry only follows from the last
		// connection's end, which is listed already.
		if reason != fsm.ReasonExpired {
			t.rememberClosed(s.describe(last.from, last.heartbeatSeen()), reason, b.Now())
		}
		return
	}
	switch reason {
	case fsm.ReasonLogout:
		if answer := c.logoutAnswer.Load(); answer != nil {
			c.sock.Close(closeReason(reason), *answer)
		} else {
			c.goAway(wire.CodeExpired, "the session logged out on an earlier connection")
		}
	case fsm.ReasonBanned:
		c.goAway(reason, banlist.Message(bans.Match(s.client(), c.from.address, b.Now())))
	case fsm.ReasonExpired:
		c.goAway(reason, "the session was without a connection for too long, or its instance number was taken")
	case fsm.ReasonKicked:
		c.goAway(reason, "an admin ended the session")
	case fsm.ReasonRevoked:
		c.goAway(reason, "the app was removed, or the key that this session used no longer works")
	case fsm.ReasonReplaced:
		c.goAway(reason, "a newer login has taken the name "+s.client())
	case fsm.ReasonKeyExpired:
		c.goAway(reason, "the key of "+s.client()+" has expired")
	}
}

// attach makes the login's connection that of the session, and answers the login.
func (t *sessionTable) attach(b *batch, l *login, id uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Keys and bans may have changed while the login waited. Under the lock they
	// cannot, so a later change finds the session attached, and ends it.
	c, now := l.conn, b.frames.Now()
	if err := l.checkAccess(t.state.Load(), now); err != nil {
		return err
	}
	if !c.term.conns.has(c) || c.term.ctx.Err() != nil {
		return errNoQuorum()
	}
	s := t.byID(id)
	if s == nil {
		return l.errEnded(t.state.Load())
	}
	if s.keyExpired {
		return errRenewedTooLate()
	}
	if l.isOvertaken(s) {
		return wire.Errorf(wire.CodeUnavailable, "the session has a newer connection")
	}

	old := s.attachment.Load()
	t.setAttachment(s, &attachment{conn: c, from: c.from, key: l.key, lastHeartbeat: old.lastHeartbeat, lastRead: now})
	t.detached.remove(s)
	if k := l.ticket; k != nil {
		s.lastLogin, c.heartbeats = k.Order, k.Heartbeats
	} else {
		t.logins++
		s.lastLogin, c.heartbeats = loginOrder{c.term.number, t.logins}, l.planHeartbeats(s, now)
	}
	c.room = body.NewRoom(c.room.Frame, l.getsLargeFrames())
	c.route = s.route
	c.session.Store(s)
	c.tracker.LoggedIn(c.heartbeats, now)
	features := scheduler.Features{
		Receipts: l.GivesReceipts(), Streams: slices.Contains(l.Features, wire.FeatureStreams), Endpoints: l.HasFeature(wire.FeatureEndpoints),
	}
	s.route.SetScope(b, l.key.scope())
	s.route.Attach(b, c, l.window, features, l.announce(b.frames, s))
	if old.conn != nil {
		old.conn.sock.Close(closeReason("replaced"), goAwayFrame(wire.CodeMoved, "the session has a newer connection"))
	}
	if l.Events {
		t.events.Subscribe(c, !l.NoHeartbeatEvents)
	}
	return nil
}

// detach records that a connection has closed, and starts its session's grace.
// The scheduler keeps a detached provider's pending calls (failover rule 6).
func (t *sessionTable) detach(b *batch, c *conn, reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := c.session.Load()
	if s == nil {
		return
	}
	t.events.Unsubscribe(c)
	t.watches.Drop(c)
	now, old := b.frames.Now(), s.attachment.Load()
	t.rememberClosed(s.describe(c.from, old.heartbeatSeen()), reason, now)

	if old.conn != c || t.byID(s.ID) != s {
		return // the session has moved to a newer connection, or has ended
	}
	lastSeen := old.lastSeen()
	if reason == reasonClosed {
		lastSeen = now // the client itself has closed it
	}
	s.attachment.Store(&attachment{
		from: old.from, key: old.key, lastHeartbeat: old.heartbeatSeen(), lastRead: lastSeen,
		expires: now.Add(c.grace(s, reason)), unaware: c.channel != nil && c.channel.Orphaned(), evictable: evictableAfter(c, reason, now),
	})
	t.detached.add(s)
	s.route.Detach(b, c)
}

// rememberClosed adds an entry to the list of closed connections. The caller holds t.mu.
func (t *sessionTable) rememberClosed(entry adminapi.Session, reason string, now time.Time) {
	entry.Closed, entry.Reason = now.UTC(), reason
	if len(t.closed) == maxClosed {
		t.closed = t.closed[1:]
	}
	t.closed = append(t.closed, entry)
}

// endpointsLastSeen returns when those of the sessions that are detached endpoints were last seen.
func (t *sessionTable) endpointsLastSeen(ids []uint64) map[uint64]time.Time {
	seen := map[uint64]time.Time{}
	for _, id := range ids {
		if s := t.byID(id); s != nil && s.Endpoint != "" && s.attachment.Load().conn == nil {
			seen[id] = s.attachment.Load().lastSeen()
		}
	}
	return seen
}

// closedConnections returns the connections that closed last, oldest first.
func (t *sessionTable) closedConnections() []adminapi.Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closed
}

// describe returns the session's entry in a listing.
func (s *session) describe(from origin, lastHeartbeat time.Time) adminapi.Session {
	return adminapi.Session{
		ID: s.ID, App: s.app, Endpoint: s.Endpoint, Sn: s.Sn, Name: s.Name, SDK: s.SDK, Address: from.address, Via: from.via,
		Services: s.serviceNames(), Labels: s.Labels, Standby: s.Standby, Started: s.Started, LastHeartbeat: lastHeartbeat,
	}
}

func (s *session) serviceNames() (services []string) {
	for _, offer := range s.Services {
		services = append(services, offer.Name)
	}
	return services
}

func (s *session) event(event, reason string) adminapi.SessionEvent {
	return adminapi.SessionEvent{
		Event: event, App: s.app, Endpoint: s.Endpoint, Sn: s.Sn, Session: s.ID,
		Address: s.attachment.Load().from.address, Reason: reason,
	}
}
