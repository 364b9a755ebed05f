package wire

import "time"

// FeaturePacing says that the client follows a Pacing.
const FeaturePacing = "pacing"

// A Pacing is how a leader with many sessions asks each client to ease off, so
// that all of them together do not overwhelm it. It is in the Welcome and in each
// HeartbeatReply, and the latest one holds. The zero Pacing asks for nothing.
type Pacing struct {
	// SpreadMS is the period in which an idle client picks a random moment to start
	// looking for a leader. ActiveSpreadMS is the same for an active client.
	SpreadMS       int `json:"spread_ms,omitempty"`
	ActiveSpreadMS int `json:"active_spread_ms,omitempty"`
	// IdleHeartbeatMS, if set, is the interval between an idle client's heartbeats.
	IdleHeartbeatMS int `json:"idle_heartbeat_ms,omitempty"`
}

// ActiveFor returns how long a client counts as active after its last call. That
// is longer for an instance, which cannot tell when it will next be needed.
func ActiveFor(instance bool) time.Duration {
	if instance {
		return 10 * time.Second
	}
	return time.Second
}
