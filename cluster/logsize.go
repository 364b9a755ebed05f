package cluster

import (
	"math"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// Raft counts entries. One with posts is a thousand times larger than a login,
// so this file bounds by bytes what Raft caches, sends at once and keeps.
const (
	cacheEntries, cacheBytes = 2048, 8 << 20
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

// A logCache is the log with its newest entries in memory. It also knows the
// sizes of those that were stored since the node started.
type logCache struct {
	raft.LogStore
	grown signal

	mu     sync.Mutex
	recent []*raft.Log // consecutive
	bytes  int
	// sizes has the running total at each entry from sizesFrom on.
	sizes              []uint64
	sizesFrom          uint64
	total, snapshotted uint64
	// Entries that are read from disk one after the other are for a follower that is behind.
	lastRead   uint64
	catchingUp bool
}

func (c *logCache) GetLog(index uint64, entry *raft.Log) error {
	c.mu.Lock()
	if len(c.recent) > 0 && index-c.recent[0].Index < uint64(len(c.recent)) {
		*entry = *c.recent[index-c.recent[0].Index]
		c.mu.Unlock()
		return nil
	}
	c.catchingUp, c.lastRead = c.catchingUp || index == c.lastRead+1, index
	c.mu.Unlock()
	return c.LogStore.GetLog(index, entry)
}

func (c *logCache) StoreLog(entry *raft.Log) error { return c.StoreLogs([]*raft.Log{entry}) }

func (c *logCache) StoreLogs(entries []*raft.Log) error {
	if err := c.LogStore.StoreLogs(entries); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range entries {
		if entry.Index != c.sizesFrom+uint64(len(c.sizes)) {
			c.recent, c.bytes, c.sizes, c.sizesFrom = nil, 0, nil, entry.Index
		}
		c.total += uint64(len(entry.Data))
		// A copy, since the leader's entry is part of a future that holds its outcome.
		c.recent, c.bytes, c.sizes = append(c.recent, new(*entry)), c.bytes+len(entry.Data), append(c.sizes, c.total)
	}
	for len(c.recent) > cacheEntries || c.bytes > cacheBytes {
		c.evict()
	}
	if c.total-c.snapshotted >= snapshotBytes {
		c.snapshotted = c.total
		c.grown.raise()
	}
	return nil
}

func (c *logCache) evict() {
	c.bytes -= len(c.recent[0].Data)
	c.recent[0], c.recent = nil, c.recent[1:]
}

// DeleteRange removes a start or an end of the log.
func (c *logCache) DeleteRange(first, last uint64) error {
	c.mu.Lock()
	if end := c.sizesFrom + uint64(len(c.sizes)); last+1 >= end {
		c.recent, c.bytes, c.sizes = nil, 0, nil
	} else if last >= c.sizesFrom {
		c.sizes, c.sizesFrom = c.sizes[last+1-c.sizesFrom:], last+1
		for len(c.recent) > 0 && c.recent[0].Index <= last {
			c.evict()
		}
	}
	c.mu.Unlock()
	return c.LogStore.DeleteRange(first, last)
}

// wasReadBack reports whether a follower has been catching up since the last call.
func (c *logCache) wasReadBack() (was bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	was, c.catchingUp = c.catchingUp, false
	return was
}

// tail returns how many of the last entries fit in so many bytes, up to most.
func (c *logCache) tail(bytes, most uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(c.sizes) - 1; i >= 0; i-- {
		if c.total-c.sizes[i] > bytes {
			return min(uint64(len(c.sizes)-i), most)
		}
	}
	return most
}

// compact takes a snapshot whenever the log has grown by snapshotBytes, and
// after one was installed, which holds a second copy of the mailboxes until then.
func (n *Node) compact() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var sending time.Time
	for {
		due := false
		select {
		case <-n.logs.grown:
			due = true
		case <-ticker.C: // for the snapshots that Raft takes by itself
		case <-n.ctx.Done():
			return
		}
		if behind := n.logs.wasReadBack() || n.snapshots.open.Load() > 0; behind && n.raft.State() == raft.Leader {
			sending = time.Now()
		}
		trailing := n.logs.tail(trailingBytes, n.cfg.tuning.logEntries)
		if time.Since(sending) < catchUpGrace && n.logs.tail(trailingBytes, math.MaxUint32) < math.MaxUint32 {
			trailing = n.logs.tail(catchUpBytes, math.MaxUint32)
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
