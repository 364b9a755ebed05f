package calls

import (
	"time"

	"github.com/soe-router/soe/internal/wire"
)

// handleLeaderChange takes the notice that the node which holds the connection has
// resumed the session. That node resends the calls, but it keeps no bytes of streams.
func (s *Session) handleLeaderChange(now time.Duration, f wire.Frame) error {
	var change wire.LeaderChange
	if err := f.Decode(&change); err != nil {
		return err
	}
	s.dialed.term = change.Term
	s.terms[s.cluster] = max(s.terms[s.cluster], change.Term)
	s.Caller.ObserveEpoch(change.Epoch)
	s.Provider.cache.recoverUntil = now + RecoveryPeriod
	s.Streams.Replay()
	return nil
}
