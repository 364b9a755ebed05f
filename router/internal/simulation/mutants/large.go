package main

// largeMutations break the rules for a large answer in "Large calls" in docs/protocol.md.
var largeMutations = []mutation{
	{
		2, "a caller keeps a stream that it offered in vain", "internal/calls/caller.go",
		"call.Offer.Close(cmp.Or(call.Err, errOfferUnused))", "_ = cmp.Or(call.Err, errOfferUnused)",
	},
	{
		3, "the answer that accepts a stream is not marked", "internal/calls/large.go",
		"takesOffer: !opens", "takesOffer: false",
	},
	{
		4, "a second run's acceptance fails the stream of the first", "internal/calls/large.go",
		"case call.Offer.Bound():", "case false:",
	},
}
