package discovery

import (
	"context"
	"errors"
	"time"

	"github.com/soe-router/soe/internal/session/transport"
	"github.com/soe-router/soe/internal/wire"
)

// prefer returns a connection straight to the target if one whose hello fits can be had
// soon, and otherwise the relayed one. It closes the other.
func (s *Search) prefer(ctx context.Context, relayed *transport.Conn, target string, fits func(*wire.Hello) bool) *transport.Conn {
	pace := s.Pace()
	timeout := s.Pool.directTimeout(relayed, target, pace.timing())
	if timeout == 0 {
		return relayed
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	direct, err := s.Dialer.Dial(ctx, target, func(wire.GoAway) bool { return false })
	if err != nil {
		// A quick refusal costs the next failover nothing, so only a timeout is remembered.
		// In a crowd, a node that took the connection is within reach, and just busy.
		busy := pace.Spread > 0 && errors.Is(err, transport.ErrNoHello)
		if deadline, _ := ctx.Deadline(); !busy && !time.Now().Before(deadline) {
			s.Pool.recordTimeout(target)
		}
		return relayed
	}
	if h := &direct.Hello; !fits(h) || h.Cluster != relayed.Hello.Cluster || h.Term < relayed.Hello.Term {
		direct.Close()
		return relayed
	}
	relayed.Close()
	return direct
}
