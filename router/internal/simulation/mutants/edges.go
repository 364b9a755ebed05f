package main

// edgeMutations break the edge rules in docs/internals/trunks.md.
var edgeMutations = []mutation{
	{
		1, "an edge goes back to a lower term", "router/internal/reattach/terms.go",
		"if term < t.highest {", "if false {",
	},
	{
		1, "a client takes no note of the term that its edge names", "internal/calls/leader.go",
		"s.terms[s.cluster] = max(s.terms[s.cluster], change.Term)", "",
	},
	{
		1, "a deposed leader resumes a client that cannot be told of terms", "router/internal/simulation/edge_test.go",
		"if c.noNotices && l != l.w.leader() {", "if false {",
	},
	{
		2, "an edge resends without RETRY", "router/internal/reattach/requests.go",
		"r.header.Flags |= wire.FlagRetry", "",
	},
	{
		2, "an edge gives a resent call the present epoch", "router/internal/reattach/requests.go",
		"f.SetHeader(r.header)", "f.SetHeader(r.header); s := f.Stamp(); s.Epoch = link.Leader().Epoch; f.SetStamp(s)",
	},
	{
		2, "new calls pass those that an edge has yet to resend", "router/internal/reattach/requests.go",
		"if c.state == live {\n\t\tr.forward", "if c.state != detached {\n\t\tr.forward",
	},
	{
		3, "an edge resends before its challenge is answered", "router/internal/reattach/client.go",
		"challenged, c.probes, now, false", "live, c.probes, now, false; c.resend(now, link)",
	},
	{
		4, "an edge passes on the answer to an earlier leader's PROBE", "router/internal/reattach/client.go",
		"\tc.ownProbes--\n", "\tc.ownProbes--; if c.state != detached && f.Header().MessageID != 0 { link.ToLeader(f) }\n",
	},
	{
		4, "an edge passes on the answer to an earlier leader's copy of a call", "router/internal/reattach/requests.go",
		"w.owed[id] = debt{stale: d.stale + d.fresh}", "w.owed[id] = debt{fresh: d.stale + d.fresh}",
	},
	{
		5, "a client with streams is not told at once", "router/internal/reattach/client.go",
		"if c.searching || c.streams || ", "if c.searching || ",
	},
	{
		5, "a client does not replay its streams", "internal/calls/leader.go",
		"s.Streams.Replay()", "",
	},
}
