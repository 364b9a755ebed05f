package session

import "github.com/soe-router/soe/internal/wire"

// The values of Status.State, which client.State documents.
const (
	Connected    = "connected"
	Reconnecting = "reconnecting"
	Refused      = "refused"
	Closed       = "closed"
)

// Status describes the connection and the session. See client.Status for its fields.
type Status struct {
	State    string
	Err      error
	Address  string
	Leader   string
	Term     uint64
	Via      string
	Session  uint64 // 0 until the first login
	Instance int
}

// Status returns the state of the connection.
func (s *Session) Status() Status {
	s.lock()
	defer s.unlock()
	return s.status
}

// Members returns the view of the last node that said it had no leader, or nil
// if none has since the last login.
func (s *Session) Members() []wire.Member {
	s.lock()
	defer s.unlock()
	return s.members
}

// setState changes the state, and tells OnState unless only the error is new.
func (s *Session) setState(state string, why error) {
	s.changed.fire()
	if s.status.State == Closed {
		return
	}
	repeated := state == s.status.State && state != Connected
	s.status.State, s.status.Err = state, s.exportAny(why)
	if !repeated {
		s.tellState()
	}
}

// tellState gives OnState the status. Nothing is told before the first login,
// since Dial reports that outcome.
func (s *Session) tellState() {
	if status := s.status; s.cfg.OnState != nil && status.Session != 0 {
		s.queueCallback(func() { s.cfg.OnState(status) })
	}
}

// tellObstacle tells the user of a limit or a certificate that keeps the session
// out, since it would otherwise seem to be waiting for a leader. Each of the two is told
// once between logins: to OnDialError before the first, and to OnState after it.
func (s *Session) tellObstacle(err error) {
	told := &s.toldOfTLS
	if isLimit(err) {
		told = &s.toldOfLimit
	}
	if *told || s.status.State == Refused || s.closed {
		return
	}
	*told, err = true, s.exportAny(err)
	if s.status.Session != 0 {
		s.status.Err = err
		s.tellState()
	} else if s.cfg.OnDialError != nil {
		s.queueCallback(func() { s.cfg.OnDialError(err) })
	}
}

// handleNoLeader takes a node's view of a cluster without a leader.
func (s *Session) handleNoLeader(members []wire.Member) {
	s.members = members
	if s.cfg.OnNoLeader != nil && len(s.callbacks) < maxCallbacks {
		s.queueCallback(func() { s.cfg.OnNoLeader(members) })
	}
}

// maxCallbacks bounds the queue behind a slow callback. Events that find it full
// are dropped. Changes of state never are.
const maxCallbacks = 1 << 16

// queueCallback has a callback run after the earlier ones, without the lock.
func (s *Session) queueCallback(callback func()) {
	s.callbacks = append(s.callbacks, callback)
	if len(s.callbacks) == 1 {
		go s.runCallbacks(callback)
	}
}

// runCallbacks runs the queue until it is empty. A callback stays in the queue
// while it runs, so that queueCallback does not start a second goroutine.
func (s *Session) runCallbacks(callback func()) {
	for callback != nil {
		callback()
		s.lock()
		s.callbacks[0], callback = nil, nil
		s.callbacks = s.callbacks[1:]
		if len(s.callbacks) > 0 {
			callback = s.callbacks[0]
		}
		s.unlock()
	}
}
