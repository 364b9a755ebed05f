package discovery

import (
	"errors"
	"fmt"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// noteFailure takes a result that was of no use. It returns the refusal that ends
// the search, if there is one, and otherwise tells OnObstacle what it should know.
func (s *Search) noteFailure(r dialResult) error {
	c := r.candidate
	c.failure = r.err
	if r.redirect != "" {
		c.failure = nil
	}
	isSeed := s.Pool.isSeed(c.address)
	if s.StopIfRefused && isSeed && hasCode(r.err, wire.CodeBanned) {
		return r.err
	}
	if limit := s.limitEverywhere(); limit != nil && s.StopIfRefused && s.Pace().Starting {
		return limit
	}
	switch {
	case hasCode(r.err, wire.CodeLimit):
		s.OnObstacle(r.err)
	case isSeed && transport.IsTLSFailure(r.err):
		s.OnObstacle(fmt.Errorf("%s: %w", c.address, r.err))
	}
	return nil
}

// limitEverywhere returns a node's refusal by a limit, if all the other addresses
// have failed too. Each node counts its own connections, so one that is full says
// nothing of the rest.
func (s *Search) limitEverywhere() (limit error) {
	for _, c := range s.candidates {
		if c.failure == nil {
			return nil
		}
		if hasCode(c.failure, wire.CodeLimit) {
			limit = c.failure
		}
	}
	return limit
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[*wire.Error](err)
	return ok && refusal.Code == code
}
