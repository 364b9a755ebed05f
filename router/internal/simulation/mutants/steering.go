package main

const (
	steerFile   = "router/internal/scheduler/steer.go"
	profileFile = "router/internal/scheduler/profile.go"
	healthFile  = "router/internal/scheduler/health.go"
)

// steeringMutations break the rules of "Steering" in docs/protocol.md.
var steeringMutations = []mutation{
	{
		0, "the calls that wait are not placed anew", steerFile,
		"if l.service == svc {", "if false {",
	},
	{
		0, "any provider draws from a group's queue", steerFile,
		"if l.group == nil {", "if true {",
	},
	{
		0, "a key moves while one of its calls is pending", "router/internal/scheduler/place.go",
		"affinity.waiters.PushBack(&c.node, c) // the key moves once none of its calls is pending\n\t\treturn", "in = g.instanceForKey(b, c)",
	},
	{
		0, "a busy key stays at an instance that the rules exclude", "router/internal/scheduler/place.go",
		"g != nil && !slices.Contains(g.all, affinity.instance):", "g != nil && slices.Contains(g.all, nil):",
	},
	{
		1, "a selector is ignored", steerFile,
		"if in.profile.labels[name] != value {", "if name == value {",
	},
	{
		2, "no instance is set aside", healthFile,
		"h.aside, h.nextTrial = true, now+h.delay", "h.nextTrial = now + h.delay",
	},
	{
		2, "every call is a trial", healthFile,
		"b.Now() < h.nextTrial || ", "",
	},
	{
		3, "a standby serves like any other instance", steerFile,
		"chosen := filter(well, func(in *instance) bool { return !in.profile.standby })", "chosen := well",
	},
	{
		4, "the split is off by one call", steerFile,
		"if position < a.split.Share {", "if position <= a.split.Share {",
	},
	{
		4, "a waiting call is given its side again", steerFile,
		"case c.split == a.split:", "case false:",
	},
	{
		4, "a key's position depends on the share", steerFile,
		"int(mix(c.key) % fsm.WholeShare)", "int(mix(c.key+uint64(a.split.Share)) % fsm.WholeShare)",
	},
	{
		4, "an empty side keeps its share", steerFile,
		"; len(onSide) > 0 {", "; len(onSide) > 0 || wanted != noSide {",
	},
	{
		5, "a caller's zone is ignored", steerFile,
		"g.choose(c.caller.zone)", `g.choose("")`,
	},
	{
		6, "a slow start has the whole window", "router/internal/scheduler/instance.go",
		"window = p.reducedWindow()", "_ = p.reducedWindow()",
	},
	{
		7, "an instance that resumes after a failover is not awaited", profileFile,
		"p := &profile{labels:", "inherited = false\n\tp := &profile{labels:",
	},
	{
		7, "an instance that has just lost its connection is not awaited", profileFile,
		"p.awaitedUntil, a.hasTimers = b.Now()+reconnectWait, true", "_ = reconnectWait",
	},
}
