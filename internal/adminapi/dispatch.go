package adminapi

import "time"

// The ServiceIds of the requests about dispatchers, with their bodies and answers.
const (
	OpReport         int16 = -18 // Report, empty; for any app
	OpGetDispatchers int16 = -86 // empty, DispatcherList
)

// The bounds of a Report.
const (
	MaxReportSize = 64 << 10
	MaxReportApps = 100
	// ReportInterval is how often a dispatcher reports.
	ReportInterval = time.Second
)

// The risk levels of a Feed.
const (
	RiskNormal  = "normal"
	RiskGrowing = "backlog_growing"
	RiskPaused  = "paused"
)

// A Report is what a dispatcher says of itself. Its counts are since it started.
type Report struct {
	Name    string    `json:"name"`
	Source  string    `json:"source"`
	Started time.Time `json:"started"`
	// Stopping marks the last report of one that ends in good order.
	Stopping bool `json:"stopping,omitempty"`
	// Paused is why it does not read, and SourceError why it cannot.
	Paused      string        `json:"paused,omitempty"`
	SourceError string        `json:"source_error,omitempty"`
	Script      *ScriptStatus `json:"script,omitempty"`

	Posted      uint64 `json:"posted"`
	Dropped     uint64 `json:"dropped"`
	Invalid     uint64 `json:"invalid"`
	LastInvalid string `json:"last_invalid,omitempty"`
	Feeds       []Feed `json:"feeds"`
}

// ScriptStatus describes a dispatcher's script.
type ScriptStatus struct {
	Name   string    `json:"name"`
	Loaded time.Time `json:"loaded"`
	// Refused is why a newer version does not run.
	Refused string `json:"refused,omitempty"`
}

// A Feed is what one dispatcher posts to one app.
type Feed struct {
	App     string `json:"app"`
	Risk    string `json:"risk"`
	Posted  uint64 `json:"posted"`
	Invalid uint64 `json:"invalid"`
	// Backlog is the messages that wait in the mailbox, and absent if unknown.
	Backlog *int64 `json:"backlog,omitempty"`
	// Online and Offline cover the last 10 s, split by whether the app was connected.
	Online  Flow `json:"online"`
	Offline Flow `json:"offline"`
	// Instances and Addresses, of the first few of them, are set by the router.
	Instances int      `json:"instances,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}

// A Flow is a rate of posts.
type Flow struct {
	PerSecond float64 `json:"per_second"`
	// LatencyMS is the mean time from reading a message to the mailbox's
	// acknowledgement. It is absent if there was none.
	LatencyMS float64 `json:"latency_ms,omitempty"`
}

// A Dispatcher is a last Report with what the router knows of its sender.
type Dispatcher struct {
	Report
	App      string    `json:"app"`
	Session  uint64    `json:"session"`
	Address  string    `json:"address"`
	Reported time.Time `json:"reported"`
	// Stale says that the reports have stopped, so the figures are not current.
	Stale bool `json:"stale"`
}

// A DispatcherList is in order of app and name. It is shorter than Total if it
// would not fit a frame.
type DispatcherList struct {
	Dispatchers []Dispatcher `json:"dispatchers"`
	Total       int          `json:"total"`
}
