package cluster

import (
	"math"
	"time"

	"github.com/hashicorp/raft"
)

// Raft compacts its log by counting entries. An entry with posts can be a
// thousand times larger than one with a login, so the log is bounded by bytes too.
const (
	// snapshotBytes is how much the log grows before a snapshot is taken.
	snapshotBytes = 32 << 20
	// trailingBytes is how much of the log is kept behind a snapshot.
	trailingBytes = 32 << 20
	// catchUpBytes is kept instead while a follower catches up. With less, the
	// follower could need another snapshot as soon as it had installed the first.
	catchUpBytes = 2 << 30
	// catchUpGrace is how long that lasts after the last sign of such a follower.
	catchUpGrace = 10 * time.Second
)

// compactLog is the worker that takes a snapshot when one is due, and keeps
// Raft's count of trailing entries in line with the limits in bytes.
func (n *Node) compactLog() {
	// The ticker keeps the count fresh for the snapshots that Raft takes by itself.
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var lastCatchUp, lastSnapshot time.Time
	for {
		snapshotDue := false
		select {
		case <-n.wakeSnapshot:
			snapshotDue = true
		case <-ticker.C:
			// The node counts as unable to write until a snapshot succeeds.
			snapshotDue = n.store.SnapshotFailed() && time.Since(lastSnapshot) > n.cfg.tuning.snapshotInterval
		case <-n.ctx.Done():
			return
		}
		readFromDisk := n.logCache.TakeCatchUp()
		if (readFromDisk || n.store.Snapshots.InUse()) && n.raft.State() == raft.Leader {
			lastCatchUp = time.Now()
		}
		trailing := n.trailingEntries(time.Since(lastCatchUp) < catchUpGrace)
		if config := n.raft.ReloadableConfig(); config.TrailingLogs != trailing {
			config.TrailingLogs = trailing
			_ = n.raft.ReloadConfig(config) // Every count is valid.
		}
		if snapshotDue {
			n.takeSnapshot()
			lastSnapshot = time.Now()
		}
	}
}

// trailingEntries returns how many entries to keep behind the next snapshot.
func (n *Node) trailingEntries(catchingUp bool) uint64 {
	const unlimited = math.MaxUint32
	// The allowance applies only once more than trailingBytes are known to be in the log.
	if catchingUp && n.logCache.EntriesWithin(trailingBytes, unlimited) < unlimited {
		return n.logCache.EntriesWithin(catchUpBytes, unlimited)
	}
	return n.logCache.EntriesWithin(trailingBytes, n.cfg.tuning.snapshotEntries)
}

func (n *Node) takeSnapshot() {
	// Wait on another goroutine, because Raft never answers once it has shut down.
	done := make(chan error, 1)
	go func() { done <- n.raft.Snapshot().Error() }()
	select {
	case err := <-done:
		if err != nil {
			n.log.Debug("cannot take a snapshot", "error", err)
		}
	case <-n.ctx.Done():
	}
}
