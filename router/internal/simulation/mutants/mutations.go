package main

// A mutation breaks one rule of "Failover" in docs/protocol.md. Its old text
// must occur exactly once in its file.
type mutation struct {
	rule           int
	effect         string
	file, old, new string
}

var mutations = []mutation{
	{
		1, "a client logs in at a lower term", "internal/calls/session.go",
		"if h.Term < s.terms[h.Cluster] {", "if false {",
	},
	{
		3, "a provider holds only the calls that it has finished", "internal/calls/provider.go",
		"t != nil || r != nil && r.id == id.MessageID ||", "t == nil && r != nil && r.id == id.MessageID ||",
	},
	{
		3, "a provider runs a resent call that it has finished", "internal/calls/provider.go",
		"case r != nil && r.id == id.MessageID:", "case false:",
	},
	{
		4, "the router does not ask a detached instance", "router/internal/scheduler/doubt.go",
		"if in.link == nil && c.roams() {", "if in.link == nil {",
	},
	{
		4, "later calls with a key pass one that is in doubt", "router/internal/scheduler/doubt.go",
		"a.enterLane(c)", "_ = c",
	},
	{
		5, "the router ignores departures", "router/internal/scheduler/doubt.go",
		"case a.lastDeparture > c.epoch && !c.idempotent():", "case false:",
	},
	{
		5, "a resent call bears the newest epoch", "internal/calls/caller.go",
		"Slot: call.slot, Epoch: call.epoch, Timeout: wire.Millis(", "Slot: call.slot, Epoch: c.epoch, Timeout: wire.Millis(",
	},
	{
		6, "a detached instance's calls go to another", "router/internal/scheduler/instance.go",
		"if !c.abandoned && c.roams() {", "if !c.abandoned {",
	},
	{
		6, "a detached instance's keys go to another", "router/internal/scheduler/order.go",
		"if !c.keyed {", "if f := a.flows[c.key]; !c.keyed || f != nil && f.instance.link == nil {",
	},
	{
		7, "a provider carries its calls into its next session", "internal/calls/session.go",
		"s.Provider.end()", "",
	},
}
