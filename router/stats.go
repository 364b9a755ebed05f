package router

import (
	"maps"
	"sync"
	"time"

	"github.com/soe-router/soe/internal/adminapi"
)

// Stats is what a router has counted since it started, and what it holds now.
type Stats struct {
	// Total covers every term that this node has led.
	Total CallStats
	// Apps, Mailboxes and Alerts cover the present term. They are empty on a node
	// that routes no calls.
	Apps      []AppStats
	Mailboxes []MailboxStats
	Alerts    []Alert
	// Logins counts logins by result: "started", "resumed", "reattached" or the refusal's code.
	Logins map[string]uint64
	// Closes counts the connections that have ended, by reason.
	Closes map[string]uint64
	// Connections is the number of clients whose connections this node holds.
	Connections int
	// Trunks describes the trunks between this node and others.
	Trunks TrunkStats
	// AccessLogLines counts the lines that were written to the access log, and AccessLogDropped
	// those that were lost because the file was too slow or failed.
	AccessLogLines, AccessLogDropped uint64
	// MemoryShort says that the router is shedding load for lack of memory.
	MemoryShort bool
}

// TrunkStats describes the trunks over which nodes carry their clients' frames to the
// leader. The leader's trunks to itself count in both directions.
type TrunkStats struct {
	// Outgoing is the number of this node's trunks to the leader, and Incoming that of all
	// nodes' trunks to this one. The next two count the connections that they carry.
	Outgoing, Incoming                 int
	OutgoingChannels, IncomingChannels int
	// Backlog is the bytes that wait to be written to them.
	Backlog int
	// CopyBytes is the memory of the requests that this node keeps in order to resend them.
	CopyBytes int
	// BytesSent and BytesReceived count their traffic, and Opened the outgoing ones that have come up.
	BytesSent, BytesReceived, Opened uint64
	// Reattached counts this node's connections that have outlived a trunk, and Dropped
	// those that it has had to close for the lack of one.
	Reattached, Dropped uint64
}

func (r *Router) trunkStats() TrunkStats {
	e := r.edge.Stats()
	stats := TrunkStats{
		Outgoing: e.Trunks, OutgoingChannels: e.Clients, Backlog: e.Backlog, CopyBytes: e.CopyBytes,
		BytesSent: r.trunks.Sent.Load(), BytesReceived: r.trunks.Received.Load(),
		Opened: e.Dialed, Reattached: e.Reattached, Dropped: e.Dropped,
	}
	if t := r.leadership.Load().routing; t != nil {
		for server := range t.trunks.all() {
			stats.Incoming++
			stats.IncomingChannels += server.Channels()
			stats.Backlog += server.Backlog()
		}
	}
	return stats
}

// CallStats counts the traffic of one app, or of all of them.
type CallStats struct {
	// Online is the number of connected sessions.
	Online int
	// Queued calls wait in the router, and InFlight ones are at an instance.
	Queued, InFlight int
	// BytesIn and BytesOut are the payload bytes that clients received and sent.
	BytesIn, BytesOut uint64
	// Streams is the number of streams that are open at an instance.
	Streams int
	// StreamBytesIn and StreamBytesOut are the bytes that clients received and sent on
	// streams. Bytes that are sent again count again.
	StreamBytesIn, StreamBytesOut uint64
	// Invalid counts the frames that broke the protocol.
	Invalid uint64
	// Calls counts the calls that have ended, failed ones too.
	Calls uint64
	// Errors counts the failed calls by the router's error code. A provider's own
	// errors are under "provider".
	Errors map[string]uint64
	// Latency is a histogram of the time from a call's arrival to its answer. Its
	// buckets end at 16, 24, 32, 48, 64 µs and so on. Zeros at the end are left out.
	Latency []uint64
	// LatencySum is the total of those times, in microseconds.
	LatencySum uint64
}

// AppStats is the traffic of one app.
type AppStats struct {
	Name string
	CallStats
}

// MailboxStats describes one app's mailbox.
type MailboxStats struct {
	App string
	// Waiting and Parked are numbers of messages, and Bytes is the size of both.
	Waiting, Parked, Bytes int64
	// HeldKeys counts the keys that a parked message holds back.
	HeldKeys int64
	// Oldest is since when the first waiting message has waited, or zero.
	Oldest time.Time
	// These count messages since the app was created, across leaders. Failures
	// are failed attempts, and Refused are posts that found the mailbox full.
	Posted, Delivered, Failures, Refused uint64
}

// An Alert says that an app does not keep up with its calls or its mailbox, or that one of
// its dispatchers is in trouble.
type Alert struct {
	App string
	// Kind is "mailbox_backlog", "mailbox_full", "queue_full" or "dispatcher".
	Kind string
}

// Stats returns the router's statistics. It visits every app and mailbox.
func (r *Router) Stats() Stats {
	stats := Stats{
		Logins: r.logins.counts(), Closes: r.closes.counts(),
		Connections: r.Connections(), Trunks: r.trunkStats(), MemoryShort: r.memoryShort.Load(),
	}
	if r.accessLog != nil {
		stats.AccessLogLines, stats.AccessLogDropped = r.accessLog.Counts()
	}
	t, apps, total := r.totals.read()
	stats.Total = callStats(total)
	for _, a := range apps {
		stats.Apps = append(stats.Apps, AppStats{Name: a.Name, CallStats: callStats(a.Stats)})
	}
	if t == nil {
		return stats
	}
	for _, m := range t.admin.Mailboxes() {
		stats.Mailboxes = append(stats.Mailboxes, MailboxStats{
			App: m.App, Waiting: m.Waiting, Parked: m.Parked, Bytes: m.Bytes, HeldKeys: m.HeldKeys, Oldest: m.Oldest,
			Posted: m.Posted, Delivered: m.Delivered, Failures: m.Failures, Refused: m.Refused,
		})
	}
	for _, a := range t.alerts.Raised() {
		stats.Alerts = append(stats.Alerts, Alert{App: a.App, Kind: a.Kind})
	}
	return stats
}

func callStats(s adminapi.Stats) CallStats {
	return CallStats{
		Online: s.Online, Queued: s.Queued, InFlight: s.InFlight, BytesIn: s.BytesIn, BytesOut: s.BytesOut,
		Streams: s.Streams, StreamBytesIn: s.StreamBytesIn, StreamBytesOut: s.StreamBytesOut,
		Invalid: s.Invalid, Calls: s.Calls, Errors: s.Errors, Latency: s.Latency, LatencySum: s.LatencySum,
	}
}

// A labelCounter counts events by label. The zero value is ready to use.
type labelCounter struct {
	mu      sync.Mutex // guards byLabel
	byLabel map[string]uint64
}

func (c *labelCounter) add(label string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byLabel == nil {
		c.byLabel = make(map[string]uint64)
	}
	c.byLabel[label]++
}

func (c *labelCounter) counts() map[string]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.byLabel)
}

// callTotals sums the calls of all terms, since each term counts from zero.
type callTotals struct {
	// mu guards both fields, so that a term that is ending is counted exactly once.
	mu      sync.Mutex
	current *term
	past    adminapi.Stats
}

// read returns the current term, if any, with its apps, and the total of all terms.
func (c *callTotals) read() (current *term, apps []adminapi.AppStats, total adminapi.Stats) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		apps, total = c.current.scheduler.AllStats()
	}
	total.Add(c.past)
	return c.current, apps, total
}

// setTerm makes next, which may be nil, the current term, and keeps the counts
// of the one before it.
func (c *callTotals) setTerm(next *term) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && c.current != next {
		_, total := c.current.scheduler.AllStats()
		total.Online, total.Queued, total.InFlight, total.Streams = 0, 0, 0, 0
		c.past.Add(total)
	}
	c.current = next
}
