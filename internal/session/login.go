package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/soe-router/soe/internal/calls"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

const (
	// loginTimeout is long because a login can wait for a commit, or behind
	// thousands of others.
	loginTimeout = 10 * time.Second
	// resumeTimeout is for a resume that calls depend on. It is short enough to
	// leave time for another try before the session's grace runs out. A client in
	// a crowd waits longer, since a second try would add to the leader's backlog.
	resumeTimeout = 3 * time.Second
)

// loginRequest returns the part of a LOGIN_REQ that follows from the
// configuration. It is called without the lock, since signing is slow.
func (s *Session) loginRequest(hello *wire.Hello) *wire.Login {
	s.lock()
	k := s.key
	s.unlock()
	endpoint, app := names.SplitAddress(s.cfg.App)
	req := &wire.Login{
		Version:     wire.Version,
		App:         app,
		Signature:   wire.Sign(k.private, s.cfg.App, hello.Nonce),
		Sn:          s.cfg.Sn,
		Name:        s.cfg.Name,
		Steering:    s.cfg.Steering,
		SDK:         "go",
		HeartbeatMS: int(s.cfg.Heartbeat.Milliseconds()),
		GraceMS:     int(s.cfg.Grace.Milliseconds()),
		Events:      s.cfg.OnEvent != nil,
		Features:    []string{wire.FeatureReceipts, wire.FeatureLargeFrames, wire.FeaturePacing, wire.FeatureStreams, wire.FeatureEndpoints, wire.FeatureTrunks},

		EndpointLogin:     wire.EndpointLogin{Endpoint: endpoint, Several: s.cfg.Several, CallOnly: s.cfg.CallOnly},
		NoHeartbeatEvents: s.cfg.NoHeartbeatEvents,
	}
	if k.certificate != nil {
		req.Certificate = k.certificate.Text
	}
	for _, service := range s.cfg.Services {
		req.Services = append(req.Services, wire.Offer{Name: service.Name, Idempotent: service.Idempotent})
	}
	return req
}

// login makes c the session's connection and sends LOGIN_REQ. It closes c and
// returns nil if a higher term has been seen meanwhile, or the session is closed.
func (s *Session) login(lifetime context.Context, c *transport.Conn) *conn {
	req := s.loginRequest(&c.Hello)
	s.lock()
	defer s.unlock()
	token, resume, ok := s.tables.Login(&c.Hello)
	if !ok || s.closed {
		c.Close()
		return nil
	}
	req.Token, req.Resume = token, resume
	if len(req.Services) > 0 {
		req.Window = &s.window
	}
	s.addresses.RecordLogin(c)
	s.dialer.RecordLogin(c)

	cn := &conn{Conn: c, lifetime: lifetime, loginWindow: s.window, liveness: liveness{
		rtt: c.RTT, lastRead: s.now, idleTimeout: loginTimeout,
		// If the answer is slow to come, this leader may be gone already.
		replaceAt:   calls.Never,
		searchAt:    s.now + 2*s.pace().Hedge() + 3*c.RTT,
		heartbeatAt: calls.Never, pingAt: calls.Never, closeAt: calls.Never,
	}}
	if resume && s.urgent() {
		cn.idleTimeout = max(resumeTimeout, 3*s.cfg.Heartbeat, 2*s.pace().Hedge())
	}
	cn.queueRequest(wire.OpLogin, req)
	s.conn = cn
	if req.Endpoint != "" && !slices.Contains(c.Hello.Features, wire.FeatureEndpoints) {
		s.handleRejection(errorf(wire.CodeUnsupported, "the leader runs a release that has no endpoints; upgrade the cluster"))
	} else if req.HasSteering() && !slices.Contains(c.Hello.Features, wire.FeatureSteering) {
		s.handleRejection(errorf(wire.CodeUnsupported, calls.NoSteering))
	} else if size := len(cn.controlOut); size > wire.MaxLoginLength {
		s.handleRejection(errorf(wire.CodeBadRequest, "the login, with its %d services, takes %d bytes; the limit is %d",
			len(req.Services), size, wire.MaxLoginLength))
	}
	return cn
}

// handleLoginReply takes the answer to LOGIN_REQ. An error means that the router broke the protocol.
func (s *Session) handleLoginReply(cn *conn, f wire.Frame) error {
	if f.Header().Kind == wire.KindError {
		var refusal wire.Error
		if err := f.Decode(&refusal); err != nil {
			return err
		}
		s.handleRejection(fromWire(&refusal))
		return nil
	}
	var w wire.Welcome
	if err := f.Decode(&w); err != nil {
		return err
	}
	if w.Session == 0 || w.Slots <= 0 || w.MaxPayload <= 0 || w.HeartbeatMS < 0 {
		return errors.New("the answer to the login lacks a session or its limits")
	}
	resumed := s.tables.Attach(s.now, &w)
	if resumed {
		s.resumedAt = s.now
	} else {
		// This may be another cluster, so no id from before can be trusted.
		s.routes, s.callers = map[target]route{}, map[uint16]callerName{}
		s.indexServices(w.Services)
	}
	cn.loggedIn, cn.maxLength = true, max(w.MaxLength, w.MaxPayload+wire.MaxOverhead)
	s.startHeartbeats(cn, &w)
	if len(s.cfg.Services) > 0 && cn.loginWindow != s.window {
		cn.queueRequest(wire.OpWindow, wire.Window{Window: s.window})
	}
	if s.status.State == Refused && !s.closing {
		s.refusal = nil
	}
	s.members, s.toldOfLimit, s.toldOfTLS, s.renewal.refusals = nil, false, false, 0
	s.status = Status{
		Address: cn.Address, Leader: cn.Hello.Node, Term: cn.Hello.Term, Via: cn.Hello.Via,
		Session: w.Session, Instance: int(w.Sn),
	}
	s.setState(Connected, nil)
	return nil
}

// handleRejection takes a failed login, or a GOAWAY other than no_leader, and
// drops the connection. If trying again soon cannot help, new calls fail at once.
func (s *Session) handleRejection(why *codedError) {
	if s.leaving && (why.Code == wire.CodeSessionExpired || why.Code == wire.CodeExpired) {
		s.markClosed() // the logout was committed, and only its answer was lost
	}
	s.retryAfter = why.retryAfter
	firstLogin := s.status.Session == 0
	if why.Code == wire.CodeBadCredentials && !firstLogin {
		why.Code = wire.CodeRevoked // the key has worked before
	}
	action := s.rejectCalls(why)
	misconfigured := why.Code == wire.CodeBadRequest || why.Code == wire.CodeUnsupported || why.Code == wire.CodeConflict
	full := why.Code == wire.CodeLimit && why.retryAfter == 0
	if action == calls.Refused || firstLogin && (misconfigured || full) {
		if !s.closing {
			s.refusal = why
		}
		s.setState(Refused, why)
		s.outbox.room.fire()
	}
	if s.conn != nil {
		s.drop(s.conn, why)
	}
	if why.Code == wire.CodeLimit {
		s.tellObstacle(why)
	}
}

// rejectCalls applies a rejection to the session's calls, and says what to do next.
func (s *Session) rejectCalls(why *codedError) calls.Action {
	if s.cfg.RenewKey != nil && isKeyRefusal(why.Code) {
		return s.handleKeyRefusal(why)
	}
	action := s.tables.HandleRejection(why.Code, why.Message)
	if action == calls.StayOut || action == calls.RenewKey {
		s.markClosedBy(why)
	}
	return action
}

// refusalError returns a copy of s.refusal, since its receiver may change it.
func (s *Session) refusalError() *codedError {
	err := *s.refusal
	return &err
}
