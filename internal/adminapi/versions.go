package adminapi

import "github.com/soe-router/soe/internal/wire"

// A Condition is embedded in a request that changes an app or the settings of its mailbox.
type Condition struct {
	// IfVersion, if not 0, makes the change a conflict unless the app has that Version.
	IfVersion uint64 `json:"if_version,omitempty"`
}

// NeededFeature keeps a condition from a leader of the first release, which would ignore it.
func (c Condition) NeededFeature() string {
	if c.IfVersion != 0 {
		return wire.FeatureVersions
	}
	return ""
}

// NeededFeature does the same for the bans that a change expects.
func (p PutBans) NeededFeature() string {
	if p.Expect != nil {
		return wire.FeatureVersions
	}
	return ""
}

// DeleteApp removes an app.
type DeleteApp struct {
	Name string `json:"name"`
	Condition
}
