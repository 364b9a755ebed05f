package fsm

import (
	"time"

	"github.com/soe-router/soe/internal/names"
)

// The limits that a leader checks before it proposes a command, since a refused
// command fills the log too.
const (
	// MaxServices bounds the services that an app's instances offer. Apart from
	// those, it bounds the names to which callers can add. At Level0 it bounds the sum.
	MaxServices = 1024
	// MaxLabel bounds a session's name, SDK, address and token, in bytes.
	MaxLabel = 256
	// MaxUnconfirmed bounds an app's Unconfirmed. A Leave that would exceed it counts
	// for all callers.
	MaxUnconfirmed = 256
	// MaxEndpointSessions bounds the sessions of one endpoint. One more replaces the oldest.
	MaxEndpointSessions = 32
	// MaxCallOnlySessions bounds the sessions that only make calls under one endpoint's name.
	MaxCallOnlySessions = 64
)

// The other limits of the state. All nodes must agree on them.
const (
	maxAppID     = names.MaxApps
	maxServiceID = 32767
	maxCallerIDs = 16384 // service ids in use or retired, past which only providers get more
	maxMayCall   = names.MaxMayCall
	maxInstances = 255 // sessions with services per app
	maxBans      = 20000
	maxReason    = 1024     // bytes, of a ban
	maxAudit     = 1000     // entries kept
	maxCommand   = 16 << 20 // bytes

	maxEndpointOffers = MaxServices / 2 // different services, past which endpoints' keys offer no more
)

// These bound what the state remembers of each app's endpoints. Only tests change them.
var (
	maxOfflineEndpoints = 1_000_000
	maxPresenceChanges  = 20_000
)

func checkLength(what, text string, limit int) error {
	if len(text) > limit {
		return refuse(CodeBadRequest, "%s is %d bytes long; the limit is %d", what, len(text), limit)
	}
	return nil
}

// checkTime refuses the times that a snapshot could not hold in UTC.
func checkTime(what string, t time.Time) error {
	if year := t.UTC().Year(); year < 1 || year > 9999 {
		return refuse(CodeBadRequest, "%s is in the year %d; use 1 to 9999", what, year)
	}
	return nil
}
