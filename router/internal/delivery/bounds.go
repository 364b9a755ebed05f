package delivery

import (
	"math"
	"slices"
)

// bounds limit the queues of one kind: those of apps, or those of endpoints.
type bounds struct {
	// These bound one queue.

	// leases is the number of slots. Half of them are kept for messages that can run
	// at once, so those that are leased ahead of their turn block no other key.
	leases int
	// scanned is how many messages of busy keys are passed over to find others.
	scanned int
	// scanSize is how many messages one scan reads while it holds the state's lock.
	scanSize int
	// bytes of requests in the scheduler stop further ones.
	bytes int

	// Past a total for all queues, each may still use a small reserve, so that stuck
	// queues cannot starve the others. The reserve of bytes is one message.
	reservedLeases, reservedScanned int
	totalBytes                      int

	// Endpoints are many, so even their reserves add up. A message of more than smallBytes
	// may use the reserve only while all queues together have less than hardBytes.
	smallBytes, hardBytes int
}

// These are the totals for all queues of one kind.
const (
	totalLeases  = 64 << 10
	totalScanned = 1 << 20
)

// maxKeyLeases is how many messages of one key are leased at once. Leasing
// ahead lets them follow each other without a commit between.
const maxKeyLeases = 256

var (
	appBounds = bounds{
		leases: 2048, scanned: 64 << 10, scanSize: 512, bytes: 16 << 20,
		reservedLeases: 16, reservedScanned: 256, totalBytes: 64 << 20, smallBytes: math.MaxInt,
	}
	endpointBounds = bounds{
		leases: 256, scanned: 8 << 10, scanSize: 32, bytes: 1 << 20,
		reservedLeases: 2, reservedScanned: 1, totalBytes: 64 << 20, smallBytes: 4 << 10, hardBytes: 256 << 20,
	}
)

// A budget is what all queues of one kind may hold, and what they do.
type budget struct {
	max bounds
	// These are the sums of the queues' leases, scanned messages and bytes in the scheduler.
	leases, scanned, bytes int
}

func (q *queue) mayLease() bool {
	b := q.budget
	return len(q.leases) < b.max.leases && (b.leases < totalLeases || len(q.leases) < b.max.reservedLeases)
}

func (q *queue) mayScan() bool {
	b := q.budget
	return q.unscanned && q.scanned < b.max.scanned && (b.scanned < totalScanned || q.scanned < b.max.reservedScanned)
}

// hasRoom reports whether the queue may put a message of this size in the scheduler.
func (q *queue) hasRoom(size int) bool {
	b := q.budget
	switch {
	case q.bytes >= b.max.bytes:
		return false
	case b.bytes < b.max.totalBytes:
		return true
	}
	return q.bytes == 0 && (size <= b.max.smallBytes || q.hasRoomForLarge())
}

// hasRoomForLarge reports whether an endpoint may use the reserve for a large message. It
// may have one, if it takes calls. Its app may have as many bytes as are still free, which
// always leaves some for another app.
func (q *queue) hasRoomForLarge() bool {
	b, e := q.budget, &q.d.endpoints
	return e.bytesByApp[q.id.App()] < b.max.hardBytes-b.bytes &&
		!slices.ContainsFunc(e.byName[q.recipient], (*queue).holdsLarge) && q.accepting
}

func (q *queue) holdsLarge() bool { return q.bytes > q.budget.max.smallBytes }

// wastesRoom reports whether the queue holds bytes that others need, for an endpoint that takes no calls.
func (q *queue) wastesRoom() bool {
	return q.holdsLarge() && q.budget.bytes >= q.budget.max.totalBytes && !q.accepting
}

// addBytes counts the bytes of a request that the scheduler gets, or with a negative number gives back.
func (q *queue) addBytes(n int) {
	q.bytes += n
	q.budget.bytes += n
	if q.forEndpoint() {
		byApp, app := q.d.endpoints.bytesByApp, q.id.App()
		byApp[app] += n
		if byApp[app] == 0 {
			delete(byApp, app)
		}
	}
}
