package main

// A mutation breaks one rule. Its old text must occur exactly once in its file.
type mutation struct {
	rule           int
	effect         string
	file, old, new string
}

// mutations break the rules of "Failover" in docs/protocol.md.
var mutations = []mutation{
	{
		1, "a client logs in at a lower term", "internal/calls/session.go",
		"if h.Term < s.terms[h.Cluster] {", "if false {",
	},
	{
		3, "a provider holds only the calls that it has finished", "internal/calls/provider.go",
		"held := t != nil || r != nil &&", "held := t == nil && r != nil &&",
	},
	{
		3, "a provider runs a resent call that it has finished", "internal/calls/provider.go",
		"case r != nil && r.messageID == id.MessageID:", "case false:",
	},
	{
		4, "the router does not ask a detached instance", "router/internal/scheduler/probe.go",
		"if in.conn == nil && c.reroutable() {", "if in.conn == nil {",
	},
	{
		4, "later calls with a key pass one that is in doubt", "router/internal/scheduler/probe.go",
		"a.enterKeyQueue(c)", "_ = c",
	},
	{
		5, "the router ignores departures", "router/internal/scheduler/probe.go",
		"c.repeats = a.departedSince(c)", "",
	},
	{
		5, "a resent call bears the newest epoch", "internal/calls/caller.go",
		"Slot: call.slot, Epoch: call.epoch, Timeout: wire.Millis(", "Slot: call.slot, Epoch: c.epoch, Timeout: wire.Millis(",
	},
	{
		6, "a detached instance's calls go to another", "router/internal/scheduler/instance.go",
		"if !c.abandoned && c.reroutable() {", "if !c.abandoned {",
	},
	{
		6, "a detached instance's keys go to another", "router/internal/scheduler/order.go",
		"if !c.keyed {", "if k := a.poolOf(c.endpoint).affinities[c.key]; !c.keyed || k != nil && k.instance.conn == nil {",
	},
	{
		7, "a provider carries its calls into its next session", "internal/calls/session.go",
		"s.Provider.end()", "",
	},
	{
		11, "a clean departure counts for no caller", "router/internal/scheduler/departure.go",
		"max(a.lastDeparture, a.unconfirmed[c.id.Caller])", "a.lastDeparture",
	},
	{
		11, "an answer that was sent counts as received", "router/internal/scheduler/place.go",
		"in.departure.noteCaller(b, c)", "",
	},
	{
		11, "the callers of earlier terms need not confirm", "router/internal/scheduler/departure.go",
		"if in.departure.inherited {", "if false {",
	},
	{
		11, "a receipt may overtake the resends", "router/internal/scheduler/receipt.go",
		"if r.quiet {", "if true {",
	},
	{
		11, "a client that has not promised receipts may confirm", "router/internal/scheduler/session.go",
		"s.noReceipts.Store(!features.Receipts)", "",
	},
}
