package cluster

import (
	"math"
	"time"

	"github.com/hashicorp/raft"
)

// Raft counts entries. One with posts is a thousand times larger than a login,
// so this file bounds by bytes what Raft caches, sends at once and keeps.
const (
	// requestBytes keeps a follower that is catching up quick to answer heartbeats.
	requestBytes = 1 << 20
	// A snapshot is taken after snapshotBytes, and trailingBytes are kept behind it.
	snapshotBytes, trailingBytes = 32 << 20, 32 << 20
	// While a live follower catches up, the log may grow to catchUpBytes instead.
	// Cut short, it would need another snapshot as soon as it had the first.
	catchUpBytes = 2 << 30
	// catchUpGrace is how long that holds after the last sign of it.
	catchUpGrace = 10 * time.Second
)

// compact takes a snapshot whenever the log has grown by snapshotBytes, and
// after one was installed, which holds a second copy of the mailboxes until then.
func (n *Node) compact() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var sending time.Time
	for {
		due := false
		select {
		case <-n.snapshotNow:
			due = true
		case <-ticker.C: // for the snapshots that Raft takes by itself
		case <-n.ctx.Done():
			return
		}
		if behind := n.logs.TakeCatchUp() || n.snapshots.open.Load() > 0; behind && n.raft.State() == raft.Leader {
			sending = time.Now()
		}
		trailing := n.logs.EntriesWithin(trailingBytes, n.cfg.tuning.logEntries)
		if time.Since(sending) < catchUpGrace && n.logs.EntriesWithin(trailingBytes, math.MaxUint32) < math.MaxUint32 {
			trailing = n.logs.EntriesWithin(catchUpBytes, math.MaxUint32)
		}
		if config := n.raft.ReloadableConfig(); config.TrailingLogs != trailing {
			config.TrailingLogs = trailing
			_ = n.raft.ReloadConfig(config) // any number is valid
		}
		if due {
			n.takeSnapshot()
		}
	}
}

func (n *Node) takeSnapshot() {
	done := make(chan error, 1)
	go func() { done <- n.raft.Snapshot().Error() }() // never answered once Raft has shut down
	select {
	case err := <-done:
		if err != nil {
			n.log.Debug("cannot take a snapshot", "error", err)
		}
	case <-n.ctx.Done():
	}
}

// appendInPieces sends a request as several, if its entries are large.
func appendInPieces(req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse, send func(*raft.AppendEntriesRequest) error) error {
	piece := *req
	for rest := req.Entries; ; {
		n, bytes := 0, 0
		for ; n < len(rest) && bytes < requestBytes; n++ {
			bytes += len(rest[n].Data)
		}
		piece.Entries, rest = rest[:n], rest[n:]
		if err := send(&piece); err != nil || !resp.Success || len(rest) == 0 {
			return err
		}
		last := piece.Entries[n-1]
		piece.PrevLogEntry, piece.PrevLogTerm, *resp = last.Index, last.Term, raft.AppendEntriesResponse{}
	}
}
