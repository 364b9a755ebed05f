package body

import (
	"encoding/json"

	"github.com/soe-router/soe/internal/wire"
)

const (
	// margin is what a frame keeps free for the fields around a list.
	margin = wire.MaxOverhead / 2
	// largePage is the size of a page for a client with large frames. It is small
	// enough that the answers to a client's pending requests do not fill its output.
	largePage = 4 << 20
)

// Room says how large the answers and notices on one connection may be.
type Room struct {
	// Frame bounds the Length of a frame.
	Frame int
	// Page bounds the JSON of the entries on one page of a list.
	Page int
}

// NewRoom returns the room of a connection to a router whose payloads need frames of
// maxLength. large says that it has wire.FeatureLargeFrames.
func NewRoom(maxLength int, large bool) Room {
	if large {
		return Room{Frame: max(maxLength, wire.LargeLength), Page: max(maxLength-margin, largePage)}
	}
	return Room{Frame: maxLength, Page: maxLength - margin}
}

// Record bounds the JSON of the lists within one record, which no page can split.
func (r Room) Record() int { return r.Frame - margin }

// Holds reports whether the answer fits in a frame.
func (r Room) Holds(answer any) bool { return wire.MinLength+Size(answer) <= r.Frame }

// Size returns the length of v as JSON.
func Size(v any) int {
	encoded, _ := json.Marshal(v) // the protocol's types always encode
	return len(encoded)
}

// Fit returns as many of the first items as take at most room bytes in a JSON list.
// It keeps the first in any case, so that paging makes progress.
func Fit[T any](items []T, room int) []T {
	for i, item := range items {
		room -= Size(item) + 1
		if room < 0 {
			return items[:max(i, 1)]
		}
	}
	return items
}

// AllFit reports whether the items fit in a frame that has one list and nothing else.
// It encodes no more of them than it needs to tell.
func AllFit[T any](items []T, room Room) bool {
	left := room.Frame - wire.MinLength - len(`{"name":[]}`)
	for i := 0; i < len(items) && left >= 0; i++ {
		left -= Size(items[i]) + 1
	}
	return left >= 0
}
