package router

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math"
	"time"
	"unicode/utf8"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/endpointkey"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/body"
)

// The defaults and ranges of a LOGIN's fields. A token's length is in characters.
const (
	defaultHeartbeatMS, minHeartbeatMS, maxHeartbeatMS = 1000, 100, 60_000
	defaultGraceMS, minGraceMS, maxGraceMS             = 5000, 1000, 60_000
	minToken, maxToken                                 = 16, 64
)

// maxFeatures bounds a LOGIN's list of features.
const maxFeatures = 64

// idReuseDelay keeps an app from logging in just after its id was another app's.
// Providers trust the name that they have cached for a caller's id for a second.
const idReuseDelay = 2 * time.Second

// A login is one LOGIN request on its way to a session.
type login struct {
	wire.Login
	term      *term
	conn      *conn
	messageID uint32
	window    int    // Window, or the default
	digest    string // of Token, which is all that the state holds of it
	// certificate is Certificate, parsed. key is nil unless the signatures fit.
	certificate *endpointkey.Certificate
	key         *credential
	// defaultTiming says that the request left both its heartbeat and its grace to the router.
	defaultTiming bool
	// ticket is set if an edge has presented that in place of a LOGIN. See ticket.go.
	ticket *ticket
}

// login answers a connection's LOGIN frame. It may wait for a commit.
func (c *conn) login(f wire.Frame) {
	r := c.term.router
	l := &login{term: c.term, conn: c, messageID: f.Header().MessageID}
	result, err := l.run(f)
	if err == nil {
		r.logins.add(result)
		return
	}
	refusal := asWireError(err)
	r.logins.add(refusal.Code)
	r.log.Debug("login refused", "address", c.from.address, "error", err)
	c.sock.Close(closeReason(refusal.Code), wire.AppendControl(nil, wire.KindError, wire.OpLogin-1, l.messageID, refusal))
}

// run takes the login through its steps. The result is "started" or "resumed".
// A resume needs no commit, which is what makes a failover quick.
func (l *login) run(f wire.Frame) (result string, err error) {
	t := l.term
	if err := l.parse(f); err != nil {
		return "", err
	}
	// A client that has the token of a session is spared the guard, so that wrong keys
	// from its address cannot keep it from resuming. Admission is only for new sessions
	// of ordinary apps: a resume whose session has ended must hear that at once.
	if known := l.knownSession(); known != nil {
		t.overload.noteResume(known.ID)
	} else if err := l.checkGuard(); err != nil {
		return "", err
	} else if !l.Resume && l.App != names.ConsoleApp {
		if err := l.checkPlacement(); err != nil {
			return "", err
		}
		if err := t.admission.enter(time.Now()); err != nil {
			t.overload.noteCrowd(time.Now())
			return "", err
		}
		defer t.admission.leave()
	}
	l.checkSignature()
	state := t.state()
	if refusal := l.checkAccess(state, time.Now()); refusal != nil {
		// A client believes this refusal, so a deposed leader must not make it.
		return "", cmp.Or(t.verify(), refusal)
	}

	app := state.App(l.App)
	result, record := "resumed", state.SessionByToken(app.ID, l.Endpoint, l.digest)
	if record == nil {
		result = "started"
		record, err = l.startSession(state, app)
	} else {
		err = l.confirmLeadership()
	}
	if err != nil {
		return "", err
	}
	b := t.newBatch()
	defer b.frames.Flush()
	if err := t.sessions.attach(b, l, record.ID); err != nil {
		return "", err
	}
	l.conn.announceRotation(b)
	return result, nil
}

// parse decodes the request and fills in its defaults. It refuses what the state
// would, since a refused command fills the log too.
func (l *login) parse(f wire.Frame) error {
	if err := body.Decode(f, &l.Login); err != nil {
		return err
	}
	if l.Version != wire.Version {
		return wire.Errorf(wire.CodeUnsupported, "the client speaks protocol version %d, and this router %d", l.Version, wire.Version)
	}
	l.defaultTiming = l.HeartbeatMS == 0 && l.GraceMS == 0
	l.HeartbeatMS, l.GraceMS = cmp.Or(l.HeartbeatMS, defaultHeartbeatMS), cmp.Or(l.GraceMS, defaultGraceMS)
	l.digest = tokenDigest(l.Endpoint, l.Token)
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
		checkServices(l.App, services),
		body.CheckRange("the name's length", len(l.Name), 0, fsm.MaxLabel),
		body.CheckRange("the sdk's length", len(l.SDK), 0, fsm.MaxLabel),
		body.CheckRange("the number of features", len(l.Features), 0, maxFeatures),
		body.CheckRange("the token's length", utf8.RuneCountInString(l.Token), minToken, maxToken),
		body.CheckRange("heartbeat_ms", l.HeartbeatMS, minHeartbeatMS, maxHeartbeatMS),
		body.CheckRange("grace_ms", l.GraceMS, minGraceMS, maxGraceMS),
		body.CheckRange("window", l.window, 0, wire.MaxWindow),
		body.CheckRange("sn", l.Sn, 0, math.MaxUint8),
		l.parseEndpoint(),
		l.checkSteering(),
	)
}

// tokenDigest returns what the state keeps of a token. It covers the endpoint's name. Two endpoints
// may choose the same token, and the first release rejects a backup in which an app has one digest twice.
func tokenDigest(endpoint, token string) string {
	if endpoint != "" {
		token = endpoint + "\xff" + token // no token has that byte, which is not UTF-8
	}
	digest := sha256.Sum256([]byte(token))
	return base64.RawStdEncoding.EncodeToString(digest[:18])
}

// knownSession returns the session that has the login's token, or nil.
func (l *login) knownSession() *fsm.Session {
	state := l.term.state()
	if app := state.App(l.App); app != nil {
		return state.SessionByToken(app.ID, l.Endpoint, l.digest)
	}
	return nil
}

// checkGuard refuses an address that has tried too many wrong keys. Each endpoint is
// counted apart, so that one with a wrong key does not shut out its neighbours.
func (l *login) checkGuard() error {
	if guard := l.term.router.cfg.Logins; guard != nil {
		return guard.CheckLogin(l.conn.from.address, l.client())
	}
	return nil
}

// checkSignature sets key if the connection's nonce was signed with one of the app's
// keys, or with an endpoint's key that one of those has made. Otherwise it tells the guard.
func (l *login) checkSignature() {
	l.key = l.term.checkProof(proof{l.client(), l.conn.nonce[:], l.Signature, l.certificate})
	if guard := l.term.router.cfg.Logins; l.key == nil && guard != nil {
		guard.LoginFailed(l.conn.from.address, l.client())
	}
}

// checkAccess refuses a key that does not work, and a client that is banned.
func (l *login) checkAccess(state *appliedState, now time.Time) error {
	client := l.client()
	if err := state.checkKey(client, l.key, now); err != nil {
		return err
	}
	return checkBans(state.bans, client, l.conn.from.address, now)
}

// startSession commits a new session, if the limits allow one.
func (l *login) startSession(state *appliedState, app *fsm.App) (*fsm.Session, error) {
	t, limits, now := l.term, l.term.router.cfg.Limits, time.Now()
	if app.ID == fsm.ConsoleID { // low limits are meant for apps, and must not lock an admin out
		defaults := DefaultLimits()
		limits.SessionsPerApp = max(limits.SessionsPerApp, defaults.SessionsPerApp)
		limits.LoginsPerSecond = max(limits.LoginsPerSecond, defaults.LoginsPerSecond)
	}
	if l.Resume {
		return nil, l.refuseResume(state)
	}
	if t.router.memoryShort.Load() && app.ID != fsm.ConsoleID {
		return nil, wire.Errorf(wire.CodeLimit, "the router is short of memory, and starts no new session")
	}
	if app.ID != fsm.ConsoleID && t.admin.IsRemoving(l.App) {
		return nil, wire.Errorf(wire.CodeUnavailable, "app %q is being removed", l.App)
	}
	if now.Sub(app.IDFreed).Abs() < idReuseDelay {
		return nil, wire.Errorf(wire.CodeUnavailable, "the id of app %q was another app's a moment ago; try again", l.App)
	}
	cmd := &fsm.Login{MaxSessions: limits.SessionsPerApp, Session: fsm.Session{
		ID: newSessionID(), AppID: app.ID, Token: l.digest, Name: l.Name, SDK: l.SDK, Address: l.conn.from.address,
		Heartbeat: time.Duration(l.HeartbeatMS) * time.Millisecond, Grace: time.Duration(l.GraceMS) * time.Millisecond,
		Started: now.UTC(), Endpoint: l.Endpoint, Several: l.Several, CallOnly: l.CallOnly,
	}}
	l.addSteering(&cmd.Session)
	for _, offer := range l.Services {
		cmd.Session.Services = append(cmd.Session.Services, fsm.Offer(offer))
	}
	// An endpoint's own rate comes first, so that its excess does not count against the app's.
	addedNames, err := l.checkEndpointLimits(state, app, &cmd.Session, now)
	if err != nil {
		return nil, err
	}
	if err := t.quotas.takeAppLogin(app, l.Endpoint != "", limits.LoginsPerSecond, now); err != nil {
		return nil, err
	}
	if l.Endpoint != "" {
		cmd.MaxSessions = limits.EndpointSessionsPerApp
	} else if len(l.Services) > 0 {
		cmd.Session.Sn = uint8(l.Sn)
		evict, err := l.sessionToEvict(state.Instance(app.ID, cmd.Session.Sn), now)
		if err != nil {
			return nil, err
		}
		cmd.Evict = evict
	}
	var session *fsm.Session
	err = t.quotas.addServiceNames(l.client(), l.key, addedNames, func() (err error) {
		session, err = t.commitSession(fsm.Command{Login: cmd}, l.Endpoint == "" && len(l.Services) > 0)
		return err
	})
	if err == nil && len(l.Services) > 0 && len(app.Services) > fsm.MaxServices {
		// Providers leave names behind too. After a failure the next login tries again.
		t.router.spawn(func() { _ = t.freeServices(app.ID, 0) })
	}
	return session, err
}

// sessionToEvict returns the id of the holder of the wanted instance number, if it
// must give the number up, and 0 if there is no holder. Only the leader knows which
// sessions have lost their client. After a failover it knows of none, so each has
// its grace to come back, and the login is told to try again.
func (l *login) sessionToEvict(holder *fsm.Session, now time.Time) (uint64, error) {
	if holder == nil {
		return 0, nil
	}
	s := l.term.sessions.byID(holder.ID)
	if s == nil {
		return 0, nil // it has just ended
	}
	switch a := s.attachment.Load(); {
	case a.conn != nil:
		return 0, wire.Errorf(wire.CodeConflict, "instance %d of app %q is in use by session %d", l.Sn, l.App, s.ID)
	case a.evictable.IsZero() || now.Before(a.evictable):
		return 0, wire.Errorf(wire.CodeUnavailable, "instance %d of app %q is kept for session %d, which may still resume; try again", l.Sn, l.App, s.ID)
	}
	return s.ID, nil
}

// newSessionID stays below 2^53, so that JavaScript reads it exactly. The ids
// below 2^31 are those of mailboxes.
func newSessionID() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return max(binary.BigEndian.Uint64(b[:])>>11, 1<<31)
}

// getsLargeFrames reports whether wire.FeatureLargeFrames is granted. Other apps do not
// get it, since it would let them hold more memory than the limit on payloads allows.
func (l *login) getsLargeFrames() bool {
	return l.App == names.ConsoleApp && l.HasFeature(wire.FeatureLargeFrames)
}

// welcome returns the answer to a login that has got the session.
func (l *login) welcome(s *session) wire.Frame {
	limits := l.term.router.cfg.Limits
	w := wire.Welcome{
		Session: s.ID, AppID: s.AppID, Sn: s.Sn, Epoch: l.term.scheduler.Epoch(),
		Slots: slotsPerSession, Bytes: limits.callerBytes(), MaxPayload: limits.MaxPayload,
		HeartbeatMS: int(l.conn.heartbeats.Interval.Milliseconds()), Pacing: l.conn.pacing(),
		Services: make([]wire.Service, 0, len(s.Services)),
	}
	if l.getsLargeFrames() {
		w.MaxLength = l.conn.room.Frame
	}
	for _, offer := range s.Services {
		w.Services = append(w.Services, wire.Service{Name: offer.Name, ID: offer.ID})
	}
	return wire.AppendControl(nil, wire.KindResponse, wire.OpLogin-1, l.messageID, w)
}
