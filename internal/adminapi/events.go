package adminapi

import "time"

// The ServiceIds of the notices that a console session can ask for.
const (
	EventRegister  int16 = 1001 // SessionEvent
	EventStatistic int16 = 1002 // Statistic
	EventHeartbeat int16 = 1003 // Heartbeats
)

// SessionEvent tells of a session: login, logout, reload, expired or kicked.
type SessionEvent struct {
	Event   string `json:"event"`
	App     string `json:"app"`
	Sn      uint8  `json:"sn"`
	Session uint64 `json:"session"`
	Address string `json:"address"`
	// Reason is banned or revoked, if that is why it was kicked.
	Reason string `json:"reason,omitempty"`
}

// Statistic is sent each second. Its counters run from the start of Term.
type Statistic struct {
	Time     time.Time `json:"time"`
	Leader   string    `json:"leader"`
	Term     uint64    `json:"term"`
	Sessions int       `json:"sessions"`
	// Total sums all apps, removed ones too.
	Total Stats `json:"total"`
	// Apps has those whose figures changed since the connection's last notice.
	// When they do not fit one frame, several follow with the same Time.
	Apps []AppStats `json:"apps"`
	// Alerts has the first 100 of those that are raised.
	Alerts []Alert `json:"alerts,omitempty"`
}

// AppStats are the figures of one app in a Statistic.
type AppStats struct {
	Name string `json:"name"`
	Stats
	Callers []CallerStats `json:"callers,omitempty"`
}

// Heartbeats lists the sessions that sent a heartbeat since the last notice.
type Heartbeats struct {
	Time     time.Time `json:"time"`
	Sessions []uint64  `json:"sessions"`
}
