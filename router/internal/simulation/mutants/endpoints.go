package main

const schedulerDir = "router/internal/scheduler/"

// endpointMutations break the rules of "Endpoints" in docs/protocol.md.
var endpointMutations = []mutation{
	{
		1, "an endpoint takes calls that wait for an instance", schedulerDir + "place.go",
		"if in.endpoint != nil || in.ownQueueFirst", "if in.ownQueueFirst",
	},
	{
		1, "a provider is told the name that was called", schedulerDir + "call.go",
		"renamed.Endpoint = []byte(from)", "",
	},
	{
		2, "an endpoint is offline while a login replaces another", schedulerDir + "scheduler.go",
		"return record.Endpoint != \"\"", "return false",
	},
	{
		2, "calls go on waiting for an endpoint that has come online", schedulerDir + "instance.go",
		"a.ready.TakeAll(&a.poolOf(in.endpoint).unroutable)", "a.ready.TakeAll(&a.unroutable)",
	},
	{
		3, "a resent call is not looked for at its endpoint", schedulerDir + "probe.go",
		"return a.poolOf(c.endpoint).instances", "return a.instances",
	},
	{
		3, "the router ignores an endpoint's departures", schedulerDir + "endpoint.go",
		"return state.EndpointDeparture(a.id, c.endpoint.name, c.id.Caller) > c.epoch", "return false",
	},
	{
		3, "a keyed resend fails before a provider has said whether it is idempotent", schedulerDir + "probe.go",
		"undecided := c.keyed &&", "undecided := false &&",
	},
	{
		3, "a keyed resend that has waited for a provider runs again", schedulerDir + "place.go",
		"if c.repeats && !c.idempotent() {", "if false {",
	},
	{
		3, "a departure is recorded under the epoch that callers have", "fsm/endpoints.go",
		"t.counters.Epoch+1, nil", "t.counters.Epoch, nil",
	},
	{
		3, "any departure puts every endpoint's calls in doubt", schedulerDir + "endpoint.go",
		"state.EndpointDeparture(a.id, c.endpoint.name, c.id.Caller) > c.epoch", "a.scheduler.Epoch() > c.epoch+1",
	},
	{
		3, "an endpoint's departure puts the calls to instances in doubt", schedulerDir + "session.go",
		"if !s.ofEndpoint && !ending.Drained {", "if !ending.Drained {",
	},
	{
		4, "an endpoint's clean departure counts for no caller", "fsm/endpoints.go",
		"max(e.LastDeparture, e.Unconfirmed[caller])", "e.LastDeparture",
	},
	{
		4, "a departure that asks no endpoints does not count for earlier terms", schedulerDir + "departure.go",
		", Before: unasked.epoch}", "}",
	},
	{
		4, "a term begins in the epoch of the last", "fsm/state.go",
		"\t\t\tt.advanceEpoch()\n\t\t}\n\tcase c.RaiseLevel", "\t\t}\n\tcase c.RaiseLevel",
	},
	{
		5, "a resent broadcast goes to an endpoint's next session", schedulerDir + "broadcast.go",
		"case parent.broadcast.resent && a.predecessorMayHaveRun(c):", "case false:",
	},
	{
		5, "a clean departure does not count for a broadcast", schedulerDir + "broadcast.go",
		"max(record.LastDeparture, record.LastLeave)", "record.LastDeparture",
	},
	{
		5, "a resent broadcast is handed out as a new one", schedulerDir + "broadcast.go",
		"if !c.broadcast.resent {", "if true {",
	},
	{
		5, "a broadcast ignores windows", schedulerDir + "broadcast.go",
		"case in.hasRoom() && !in.noNames:", "case in.conn != nil:",
	},
	{
		5, "a broadcast passes a detached session over", schedulerDir + "broadcast.go",
		"if in.provides(c.service) {", "if in.provides(c.service) && in.conn != nil {",
	},
}
