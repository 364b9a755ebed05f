package main

const deliveryDir = "router/internal/delivery/"

// mailboxMutations break the rules by which messages reach endpoints or fall back. They
// have no numbers; see "Mailboxes" in docs/internals/architecture.md.
var mailboxMutations = []mutation{
	{
		0, "a message whose lease was inherited falls back", deliveryDir + "lease.go",
		"l.pinned = true", "",
	},
	{
		0, "a message falls back though an earlier leader had leased it", deliveryDir + "sweep.go",
		"pinned = found && !stored.Released", "pinned = found && !stored.Released && false",
	},
	{
		0, "a message falls back while its endpoint works on it", deliveryDir + "sweep.go",
		"\tif q == nil {\n\t\td.ops", "\tif true {\n\t\td.ops",
	},
	{
		0, "an inherited lease is released when its endpoint leaves", deliveryDir + "endpoints.go",
		"l := q.leases[seq]; !l.pinned {", "l := q.leases[seq]; true {",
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
		"if q.finishing == 0 && (", "if (",
	},
	{
		0, "a queue stays closed though its endpoint has come back", deliveryDir + "endpoints.go",
		"\tif q.closing {\n\t\td.endpointQueueGrew", "\tif false {\n\t\td.endpointQueueGrew",
	},
	{
		0, "a fallback that is due is forgotten when its lease is released", deliveryDir + "endpoints.go",
		"if l.eviction != nil {", "if false {",
	},
}
