package logstore

import (
	"sync"

	"github.com/hashicorp/raft"
)

// The cache is bounded by bytes as well as by entries, which Raft's own is not.
// An entry with posts can be a thousand times larger than one with a login.
const (
	cacheEntries = 2048
	cacheBytes   = 8 << 20
)

// A Cache is a log with its newest entries in memory. It also knows the sizes
// of the entries that were stored through it, so that the log can be compacted
// by bytes.
type Cache struct {
	raft.LogStore
	growth Growth

	// mu guards the fields below. It is never held while the disk is used.
	mu sync.Mutex
	// recent has the newest entries, with no gap. recentBytes is their size.
	recent      []*raft.Log
	recentBytes int
	// total counts the bytes ever stored, and reported is what it was when
	// growth was last reported.
	total, reported uint64
	// totals has the value of total after each entry from index totalsFrom on.
	totals     []uint64
	totalsFrom uint64
	// lastRead is the last index that was read from disk. Consecutive reads set
	// sequentialRead, because only a follower that is behind causes them.
	lastRead       uint64
	sequentialRead bool
}

// Growth says when a Cache reports that its log has grown.
type Growth struct {
	// Notify is called whenever Every more bytes were stored. It must not block.
	Notify func()
	Every  uint64
	// Initial counts the bytes that the log has gained before the Cache existed.
	Initial uint64
}

// NewCache returns an empty cache in front of a log.
func NewCache(log raft.LogStore, growth Growth) *Cache {
	return &Cache{LogStore: log, growth: growth, total: growth.Initial}
}

// GetLog reads an entry from memory, or else from the log.
func (c *Cache) GetLog(index uint64, entry *raft.Log) error {
	c.mu.Lock()
	if len(c.recent) > 0 && index-c.recent[0].Index < uint64(len(c.recent)) {
		*entry = *c.recent[index-c.recent[0].Index]
		c.mu.Unlock()
		return nil
	}
	if index == c.lastRead+1 {
		c.sequentialRead = true
	}
	c.lastRead = index
	c.mu.Unlock()
	return c.LogStore.GetLog(index, entry)
}

// StoreLog stores one entry.
func (c *Cache) StoreLog(entry *raft.Log) error { return c.StoreLogs([]*raft.Log{entry}) }

// StoreLogs caches entries once the log has stored them.
func (c *Cache) StoreLogs(entries []*raft.Log) error {
	if err := c.LogStore.StoreLogs(entries); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range entries {
		if entry.Index != c.nextIndex() {
			c.forgetAll()
			c.totalsFrom = entry.Index
		}
		// Keep a copy, since the leader's entry is part of a future, which would
		// keep the command's result in memory too.
		c.recent = append(c.recent, new(*entry))
		c.recentBytes += len(entry.Data)
		c.total += uint64(len(entry.Data))
		c.totals = append(c.totals, c.total)
	}
	for len(c.recent) > cacheEntries || c.recentBytes > cacheBytes {
		c.evictOldest()
	}
	if c.total-c.reported >= c.growth.Every {
		c.reported = c.total
		c.growth.Notify()
	}
	return nil
}

// DeleteRange removes a prefix or a suffix of the log.
func (c *Cache) DeleteRange(first, last uint64) error {
	c.mu.Lock()
	if last+1 >= c.nextIndex() {
		c.forgetAll()
	} else if last >= c.totalsFrom {
		c.totals, c.totalsFrom = c.totals[last+1-c.totalsFrom:], last+1
		for len(c.recent) > 0 && c.recent[0].Index <= last {
			c.evictOldest()
		}
	}
	c.mu.Unlock()
	return c.LogStore.DeleteRange(first, last)
}

// TakeCatchUp reports whether a follower has been catching up from disk since
// the previous call.
func (c *Cache) TakeCatchUp() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	catchingUp := c.sequentialRead
	c.sequentialRead = false
	return catchingUp
}

// EntriesWithin returns how many of the last entries make up the given number
// of bytes, up to limit. It returns limit if the known entries have fewer bytes.
func (c *Cache) EntriesWithin(bytes, limit uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(c.totals) - 1; i >= 0; i-- {
		if c.total-c.totals[i] > bytes {
			return min(uint64(len(c.totals)-i), limit)
		}
	}
	return limit
}

func (c *Cache) nextIndex() uint64 { return c.totalsFrom + uint64(len(c.totals)) }

func (c *Cache) forgetAll() { c.recent, c.recentBytes, c.totals = nil, 0, nil }

func (c *Cache) evictOldest() {
	c.recentBytes -= len(c.recent[0].Data)
	c.recent[0] = nil
	c.recent = c.recent[1:]
}
