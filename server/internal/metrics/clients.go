package metrics

import (
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// clients writes the metrics of connections and logins.
func (s scrape) clients(stats router.Stats, refused uint64) {
	s.gauge("connections", "Clients whose connections this node holds.", float64(stats.Connections))
	s.counter("connections_refused_total", "Connections that were over a limit.", refused)
	s.counters("connections_closed_total", "Connections that this node served and that have ended, by reason.", "reason", stats.Closes,
		"closed", "broken", wire.CodeMoved, wire.CodeSlow, wire.CodeSilent, wire.CodeProtocol)
	s.counters("logins_total", "Logins: started, resumed, reattached, or the code of the refusal.", "result", stats.Logins,
		"started", "resumed", wire.CodeBadCredentials, wire.CodeLimit)
	s.counters("access_log_lines_total", "Lines of the access log: written, or dropped because the file was too slow or failed.", "result",
		map[string]uint64{"written": stats.AccessLogLines, "dropped": stats.AccessLogDropped})
	s.boolGauge("memory_pressure", "Whether the node is shedding load for lack of memory.", stats.MemoryShort)
}

// trunks writes the metrics of the trunks between nodes.
func (s scrape) trunks(t router.TrunkStats) {
	s.gauges("trunks", "Open trunks: this node's to the leader (out), and all nodes' to this one (in).", "direction",
		map[string]uint64{"out": uint64(t.Outgoing), "in": uint64(t.Incoming)})
	s.gauges("trunk_channels", "Connections that the trunks carry.", "direction",
		map[string]uint64{"out": uint64(t.OutgoingChannels), "in": uint64(t.IncomingChannels)})
	s.gauge("trunk_backlog_bytes", "Bytes that wait to be written to trunks.", float64(t.Backlog))
	s.gauge("trunk_copy_bytes", "Memory of the requests that this node keeps in order to resend them.", float64(t.CopyBytes))
	s.counters("trunk_bytes_total", "Bytes that have crossed trunks.", "direction", map[string]uint64{"sent": t.BytesSent, "received": t.BytesReceived})
	s.counter("trunks_opened_total", "Trunks that this node has opened to a leader.", t.Opened)
	s.counters("trunk_connections_total", "Connections of this node whose trunk has ended, by what became of them.", "result",
		map[string]uint64{"reattached": t.Reattached, "dropped": t.Dropped})
}
