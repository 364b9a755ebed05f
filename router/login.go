package router

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

const (
	defaultHeartbeatMS, minHeartbeatMS, maxHeartbeatMS = 1000, 100, 60_000
	defaultGraceMS, minGraceMS, maxGraceMS             = 5000, 1000, 60_000
	minToken, maxToken                                 = 16, 64
)

// A login is one LOGIN request on its way to a session.
type login struct {
	wire.Login
	conn   *conn
	id     uint32 // the request's MessageId
	window int
	token  string // as the state holds it
	key    []byte // the public key that its signature fits
	// outcome is "resumed" or "started".
	outcome string
}

// login answers a connection's LOGIN frame. It may wait for a commit.
func (c *conn) login(f wire.Frame) {
	l := &login{conn: c, id: f.Header().MessageID}
	err := l.run(f)
	if err == nil {
		c.term.router.logins.add(l.outcome)
		return
	}
	refusal := asWireError(err)
	c.term.router.logins.add(refusal.Code)
	c.term.router.log.Debug("login refused", "address", c.from.address, "error", err)
	c.sock.Close(closeReason(refusal.Code), wire.AppendControl(nil, wire.KindError, wire.OpLogin-1, l.id, refusal))
}

func (l *login) run(f wire.Frame) error {
	t := l.conn.term
	if err := l.parse(f); err != nil {
		return err
	}
	if err := l.checkFailures(); err != nil {
		return err
	}
	if refusal := l.authenticate(); refusal != nil {
		// A client believes this refusal, so a deposed leader must not make it.
		return cmp.Or(t.verify(), refusal)
	}
	id, cmd, err := l.lookUp()
	if err != nil {
		return err
	}
	if l.outcome = "resumed"; cmd != nil {
		l.outcome = "started"
		result, err := t.commit(fsm.Command{Login: cmd})
		if err != nil {
			return err
		}
		id = result.Session.ID
	}
	return l.attach(id)
}

func (l *login) parse(f wire.Frame) error {
	if err := decode(f, &l.Login); err != nil {
		return err
	}
	if l.Version != wire.Version {
		return wire.Errorf(wire.CodeUnsupported, "the client speaks protocol version %d, and this router %d", l.Version, wire.Version)
	}
	l.HeartbeatMS, l.GraceMS = cmp.Or(l.HeartbeatMS, defaultHeartbeatMS), cmp.Or(l.GraceMS, defaultGraceMS)
	digest := sha256.Sum256([]byte(l.Token))
	l.token = base64.RawStdEncoding.EncodeToString(digest[:18])
	l.window = wire.DefaultWindow
	if l.Window != nil {
		l.window = *l.Window
	}
	if l.Events && l.App != names.ConsoleApp {
		return wire.Errorf(wire.CodeBadRequest, "only the app %s can ask for events", names.ConsoleApp)
	}
	var services []string
	for _, offer := range l.Services {
		services = append(services, offer.Name)
	}
	return cmp.Or(
		checkServices(l.App, 0, services),
		inRange("the name's length", len(l.Name), 0, fsm.MaxLabel),
		inRange("the sdk's length", len(l.SDK), 0, fsm.MaxLabel),
		inRange("the token's length", utf8.RuneCountInString(l.Token), minToken, maxToken),
		inRange("heartbeat_ms", l.HeartbeatMS, minHeartbeatMS, maxHeartbeatMS),
		inRange("grace_ms", l.GraceMS, minGraceMS, maxGraceMS),
		inRange("window", l.window, 0, wire.MaxWindow),
		inRange("sn", l.Sn, 0, math.MaxUint8),
	)
}

func inRange(what string, n, low, high int) error {
	if n < low || n > high {
		return wire.Errorf(wire.CodeBadRequest, "%s, %d, is not between %d and %d", what, n, low, high)
	}
	return nil
}

// keys returns the public keys that log in as the app now.
func (t *term) keys(name string, now time.Time) [][]byte {
	a := t.apps[name]
	switch {
	case a == nil:
		return nil
	case a.ID == fsm.ConsoleID:
		return t.router.adminKeys
	case a.PreviousKey != nil && now.Before(a.PreviousUntil):
		return [][]byte{a.PublicKey, a.PreviousKey}
	}
	return [][]byte{a.PublicKey}
}

func (t *term) keyWorks(name string, key []byte, now time.Time) bool {
	return slices.ContainsFunc(t.keys(name, now), func(k []byte) bool { return bytes.Equal(k, key) })
}

// checkFailures spares a login that has the token of a session, so that a
// neighbour's wrong keys cannot keep it from resuming.
func (l *login) checkFailures() error {
	t := l.conn.term
	t.mu.Lock()
	a := t.apps[l.App]
	known := a != nil && a.byToken[l.token] != nil
	t.mu.Unlock()
	if logins := t.router.cfg.Logins; logins != nil && !known {
		return logins.CheckLogin(l.conn.from.address, l.App)
	}
	return nil
}

func (l *login) authenticate() error {
	t := l.conn.term
	t.mu.Lock()
	keys := t.keys(l.App, time.Now())
	t.mu.Unlock()
	t.router.compute(func() {
		if i := slices.IndexFunc(keys, func(k []byte) bool { return wire.Verify(k, l.App, l.conn.nonce[:], l.Signature) }); i >= 0 {
			l.key = keys[i]
		}
	})
	if logins := t.router.cfg.Logins; logins != nil && l.key == nil {
		logins.LoginFailed(l.conn.from.address, l.App)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return l.admissible(time.Now())
}

// admissible is asked again after every wait, since keys and bans can change.
func (l *login) admissible(now time.Time) error {
	t := l.conn.term
	if l.key == nil || !t.keyWorks(l.App, l.key, now) {
		return wire.Errorf(wire.CodeBadCredentials, "there is no app %.64q with that key", l.App)
	}
	if ban := t.bans.match(l.App, l.conn.from.address, now); ban != nil {
		return &wire.Error{Code: wire.CodeBanned, Message: banMessage(ban)}
	}
	return nil
}

// lookUp returns the session that the token continues, or else the command
// that starts one.
func (l *login) lookUp() (uint64, *fsm.Login, error) {
	t, now := l.conn.term, time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := l.admissible(now); err != nil {
		return 0, nil, err
	}
	a, limits := t.apps[l.App], t.router.cfg.Limits
	switch s := a.byToken[l.token]; {
	case s != nil:
		return s.ID, nil, nil
	case l.Resume:
		return 0, nil, errSessionExpired()
	case t.router.pressure.Load() && a.ID != fsm.ConsoleID:
		return 0, nil, wire.Errorf(wire.CodeLimit, "the router is short of memory, and starts no new session")
	case !a.logins.AllowN(now, 1):
		return 0, nil, wire.Errorf(wire.CodeLimit, "app %q is over its limit of %d logins per second", l.App, limits.LoginsPerSecond)
	}
	cmd := &fsm.Login{MaxSessions: limits.SessionsPerApp, Session: fsm.Session{
		ID: newSessionID(), AppID: a.ID, Token: l.token, Name: l.Name, SDK: l.SDK, Address: l.conn.from.address,
		Heartbeat: time.Duration(l.HeartbeatMS) * time.Millisecond, Grace: time.Duration(l.GraceMS) * time.Millisecond,
		Started: now.UTC(),
	}}
	for _, offer := range l.Services {
		cmd.Session.Services = append(cmd.Session.Services, fsm.Offer(offer))
	}
	if len(l.Services) > 0 {
		cmd.Session.Sn = uint8(l.Sn)
		if holder := a.bySn[cmd.Session.Sn]; holder != nil && holder.conn == nil {
			cmd.Evict = holder.ID
		}
	}
	return 0, cmd, nil
}

func errSessionExpired() error { return wire.Errorf(wire.CodeSessionExpired, "the session has ended") }

// newSessionID stays below 2^53, so that JavaScript reads it exactly. The ids
// below 2^31 are those of mailboxes.
func newSessionID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return max(binary.BigEndian.Uint64(b[:])>>11, 1<<31)
}

// attach makes the connection the session's own, and answers the login.
func (l *login) attach(id uint64) error {
	c, t := l.conn, l.conn.term
	turn := t.newTurn()
	defer turn.batch.Flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := l.admissible(turn.batch.Now()); err != nil {
		return err
	}
	s := t.sessions[id]
	if _, open := t.conns[c]; !open || t.ctx.Err() != nil {
		return errNoQuorum()
	} else if s == nil {
		return errSessionExpired()
	}
	// A login that the client gave up can be overtaken by its next one.
	if s.conn != nil && s.conn.opened.After(c.opened) {
		return wire.Errorf(wire.CodeUnavailable, "the session has a newer connection")
	}

	former := s.conn
	s.conn, s.from, s.key = c, c.from, l.key
	c.welcomed = turn.batch.Now()
	c.session.Store(s)
	s.route.Attach(turn, c, l.window, wire.AppendControl(nil, wire.KindResponse, wire.OpLogin-1, l.id, t.welcome(s)))
	if former != nil {
		former.sock.Close(closeReason("replaced"), goAwayFrame(wire.CodeMoved, "the session has a newer connection"))
	}
	if l.Events {
		t.watchers[c] = new(watcher)
	}
	return nil
}

func (t *term) welcome(s *session) wire.Welcome {
	limits := t.router.cfg.Limits
	w := wire.Welcome{
		Session: s.ID, AppID: s.AppID, Sn: s.Sn, Epoch: t.core.Epoch(),
		Slots: slotsPerSession, Bytes: limits.callerBytes(), MaxPayload: limits.MaxPayload,
		HeartbeatMS: int(s.Heartbeat.Milliseconds()), Services: make([]wire.Service, 0, len(s.Services)),
	}
	for _, offer := range s.Services {
		w.Services = append(w.Services, wire.Service{Name: offer.Name, ID: offer.ID})
	}
	return w
}

func asWireError(err error) *wire.Error {
	var known *wire.Error
	if errors.As(err, &known) {
		return known
	}
	return &wire.Error{Code: wire.CodeUnavailable, Message: err.Error()}
}
