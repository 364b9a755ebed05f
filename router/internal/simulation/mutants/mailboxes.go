package main

const deliveryDir = "router/internal/delivery/"

// mailboxMutations break the rules by which messages reach endpoints, fall back or are held. They
// have no numbers; see "Mailboxes" in docs/internals/architecture.md.
var mailboxMutations = []mutation{
	{
		0, "a message whose lease was inherited falls back", deliveryDir + "lease.go",
		"l.pinnedByFailover = true", "",
	},
	{
		0, "a message falls back though an earlier leader had leased it", deliveryDir + "sweep.go",
		"q == nil && found && !lease.Released", "q == nil && found && false",
	},
	{
		0, "a message falls back while its endpoint works on it", deliveryDir + "sweep.go",
		"\tif q == nil {\n\t\td.ops", "\tif true {\n\t\td.ops",
	},
	{
		0, "an inherited lease is released when its endpoint leaves", deliveryDir + "endpoints.go",
		"l := q.leases[seq]; !l.pinnedByFailover {", "l := q.leases[seq]; true {",
	},
	{
		0, "leases are released before their attempts have ended", deliveryDir + "endpoints.go",
		"if q.closing || !q.atRest() {", "if q.closing {",
	},
	{
		0, "the first lease of a key is released before the later ones", deliveryDir + "endpoints.go",
		"range slices.Backward(", "range slices.All(",
	},
	{
		0, "a queue starts again before its delivered messages are removed", deliveryDir + "endpoints.go",
		"if len(q.finishing) == 0 && (", "if (",
	},
	{
		0, "a queue stays closed though its endpoint has come back", deliveryDir + "endpoints.go",
		"\tif q.closing {\n\t\td.endpointQueueGrew", "\tif false {\n\t\td.endpointQueueGrew",
	},
	{
		0, "a fallback that is due is forgotten when its lease is released", deliveryDir + "hold.go",
		"if l.eviction != nil {", "if false {",
	},
	{
		0, "a held message gets a lease", "fsm/mailbox/hold.go",
		"case op.kind == KindLease && held:", "case false:",
	},
	{
		0, "the leases behind a parked message stay", "fsm/mailbox/hold.go",
		"seq > m.Place && found", "false && found",
	},
	{
		0, "a lease is given that was asked for before a hold ended", "fsm/mailbox/hold.go",
		"op.arg>>slotBits < q.LastUnhold:", "false:",
	},
	{
		0, "a retried message goes behind those that it held", "fsm/mailbox/hold.go",
		"\tif m.Place == 0 {\n", "\tif true {\n\t\ta.endHold(b, app, &m)\n\t\tm.Place = 0\n",
	},
	{
		0, "a scan that starts again finds the messages that were just delivered", deliveryDir + "queue.go",
		"|| q.finishing[seq]:", ":",
	},
}
