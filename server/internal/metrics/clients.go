package metrics

import (
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router"
)

// clients writes the metrics of connections and logins.
func (s scrape) clients(stats router.Stats, refused uint64) {
	s.gauge("connections", "Clients that this node serves or relays.", float64(stats.Connections))
	s.counter("connections_refused_total", "Connections that were over a limit.", refused)
	s.counters("connections_closed_total", "Connections that this node served and that have ended, by reason.", "reason", stats.Closes,
		"closed", "broken", wire.CodeMoved, wire.CodeSlow, wire.CodeSilent, wire.CodeProtocol)
	s.counters("logins_total", "Logins: started, resumed, or the code of the refusal.", "result", stats.Logins,
		"started", "resumed", wire.CodeBadCredentials, wire.CodeLimit)
	s.boolGauge("memory_pressure", "Whether the node is shedding load for lack of memory.", stats.MemoryShort)
}
