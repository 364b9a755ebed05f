package delivery

import "math"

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
	// queues cannot starve the others. The reserve of bytes is one message, for as long
	// as all queues together have less than hardBytes.
	reservedLeases, reservedScanned int
	hardBytes                       int
}

// These are the totals for all queues of one kind.
const (
	totalLeases  = 64 << 10
	totalScanned = 1 << 20
	totalBytes   = 64 << 20
)

// maxKeyLeases is how many messages of one key are leased at once. Leasing
// ahead lets them follow each other without a commit between.
const maxKeyLeases = 256

var (
	appBounds = bounds{
		leases: 2048, scanned: 64 << 10, scanSize: 512, bytes: 16 << 20,
		reservedLeases: 16, reservedScanned: 256, hardBytes: math.MaxInt,
	}
	// Endpoints are many, so even their reserves add up.
	endpointBounds = bounds{
		leases: 256, scanned: 8 << 10, scanSize: 32, bytes: 1 << 20,
		reservedLeases: 2, reservedScanned: 1, hardBytes: 256 << 20,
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

// hasRoom reports whether the queue may put another request in the scheduler.
func (q *queue) hasRoom() bool {
	b := q.budget
	return q.bytes < b.max.bytes && (b.bytes < totalBytes || q.bytes == 0 && b.bytes < b.max.hardBytes)
}
