package main

// expiryMutations break what "Ids and failures" in docs/protocol.md says of a call at its deadline.
var expiryMutations = []mutation{
	{
		0, "a caller that hears nothing takes its call for one that did not run", "internal/calls/caller.go",
		"MaybeRan: call.sends > 0}", "MaybeRan: call.sends > 0 && !call.expired}",
	},
	{
		0, "any answer to an expired call means that it did not run", "internal/calls/expiry.go",
		"late.MaybeRan = answer.MaybeRan", "late.MaybeRan = false",
	},
	{
		0, "the router answers for an expired call, and leaves it in its queue", "router/internal/scheduler/cancel.go",
		"a.fail(b, c, a.deadlineError(c))",
		"err := a.deadlineError(c); err.MaybeRan = c.maybeRan(); s.refuse(b, c.conn, c.header, c.stamp(b), err)",
	},
}
