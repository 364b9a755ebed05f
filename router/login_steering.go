package router

import (
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// checkSteering checks a login's labels, standby and slow start.
func (l *login) checkSteering() error {
	if err := l.CheckSteering(len(l.Services) > 0 && l.Endpoint == ""); err != nil {
		return wire.Errorf(wire.CodeBadRequest, "%v", err)
	}
	if l.HasSteering() && l.term.state().Level() < fsm.Level1 {
		return wire.Errorf(wire.CodeUnavailable, "labels, standby and slow start work once every node of the cluster has been upgraded")
	}
	return nil
}

// addSteering gives them to the login's new session.
func (l *login) addSteering(s *fsm.Session) {
	s.Labels, s.Standby, s.SlowStart = l.Labels, l.Standby, time.Duration(l.SlowStartMS)*time.Millisecond
}
