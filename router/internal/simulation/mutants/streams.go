package main

// streamMutations break the rules of "Streams" in docs/protocol.md.
var streamMutations = []mutation{
	{
		1, "a provider that accepts a stream need not send a segment", "internal/streams/open.go",
		"s.schedule() // a caller that has given up", "// a caller that has given up",
	},
	{
		1, "an OPEN to an idempotent service moves to another instance", "router/internal/scheduler/call.go",
		" && !c.opens()", "",
	},
	{
		1, "an OPEN goes to an instance without streams", "router/internal/scheduler/place.go",
		"if c.opens() && in.noStreams {", "if false {",
	},
	{
		2, "an end takes bytes that lie beyond a gap", "internal/streams/receive.go",
		"inOrder := segment.Offset <= s.received", "segment.Offset = min(segment.Offset, s.received); inOrder := true",
	},
	{
		2, "an end takes bytes that it has had", "internal/streams/receive.go",
		"data[min(s.received-segment.Offset, int64(len(data))):]", "data",
	},
	{
		2, "an end takes a CLOSE that lies beyond a gap", "internal/streams/receive.go",
		"case closing && (inOrder || s.closed):", "case closing:",
	},
	{
		3, "an end does not replay on a new connection", "internal/streams/table.go",
		"s.replay()", "s.schedule()",
	},
	{
		3, "an end with nothing to replay stays silent", "internal/streams/send.go",
		"s.restartWindow()\n\ts.schedule()", "s.restartWindow()\n\tif s.out.size > 0 || s.fin || s.closed {\n\t\ts.schedule()\n\t}",
	},
	{
		3, "the router asks for no replay when an end reconnects", "router/internal/scheduler/stream_recovery.go",
		"\t\te.askForReplay(b)", "\t\te.owedNode.Remove()",
	},
	{
		3, "the router forgets what it dropped for a full output", "router/internal/scheduler/stream.go",
		"t.owe(to)", "",
	},
	{
		4, "an end sends more than it was granted", "internal/streams/stream.go",
		"s.limit-s.written()))", "s.limit+1-s.written()))",
	},
	{
		4, "the router passes segments to a full output", "router/internal/scheduler/stream_recovery.go",
		" && conn.Unsent() < s.streamBytes()", "",
	},
	{
		5, "an end that gives up sends FIN", "internal/streams/stream.go",
		"s.reason = encodeReason(*reason)", "s.reason, s.fin = encodeReason(*reason), true",
	},
	{
		5, "FIN comes before the last bytes", "internal/streams/send.go",
		"Fin: s.fin && last", "Fin: s.fin",
	},
	{
		5, "an end forgets its bytes when it is closed", "internal/streams/stream.go",
		"case !s.Bound():", "case true:\n\t\ts.table.reset(s.id)\n\t\ts.end(errPeerReset)\n\tcase !s.Bound():",
	},
	{
		6, "a segment of an unknown stream gets no RESET", "internal/streams/receive.go",
		"t.reset(id) // stream rule 6", "",
	},
	{
		7, "the router keeps the streams of a session that has ended", "router/internal/scheduler/session.go",
		"s.endStreams(b, ending.Reason)", "",
	},
	{
		7, "a client carries its streams into its next session", "internal/calls/session.go",
		"s.Streams.EndAll(wire.CodeOutcomeUnknown,", "_ = wire.Errorf(wire.CodeOutcomeUnknown,",
	},
	{
		8, "a stream outlives its permission", "router/internal/scheduler/scheduler.go",
		"s.streams.resetForbidden(b)", "",
	},
	{
		8, "a stream outlives the key that allowed it", "router/internal/scheduler/scope.go",
		"s.resetForbidden(b)", "",
	},
	{
		8, "a new leader does not check a stream against its caller's key", "router/internal/scheduler/stream.go",
		"case !caller.mayCall(provider.app.name, svc.name):", "case !caller.app.policy.Load().Allows(provider.app.name, svc.name):",
	},
	{
		8, "a new leader does not check a stream's permission", "router/internal/scheduler/stream.go",
		"case !caller.mayCall(provider.app.name, svc.name):", "case false:",
	},
}
