package source

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An offsetCommitter commits Kafka offsets, and keeps those whose commit failed for another
// attempt. Otherwise a partition that then stays quiet would repeat its last records at the
// next stop or rebalance, however much later that is.
type offsetCommitter struct {
	// beforeCommit may change each request before it is sent.
	beforeCommit func(*kmsg.OffsetCommitRequest) error

	// mu guards pending. It is held during a commit, so a rebalance callback that calls forget
	// waits for it, and no offset is committed to a partition that has gone to another member.
	mu sync.Mutex
	// pending has the last finished record of each partition that is not committed so far.
	pending map[topicPartition]*kgo.Record
}

// finalCommitErrors say that an offset is no longer this member's to commit.
var finalCommitErrors = []error{
	kerr.UnknownMemberID, kerr.IllegalGeneration,
	kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.TopicAuthorizationFailed,
}

// commit commits the pending offsets, and those after the finished records, which are in
// their partitions' order. It sends no request if there are none.
func (c *offsetCommitter) commit(ctx context.Context, client *kgo.Client, finished ...*kgo.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range finished {
		c.pending[topicPartition{r.Topic, r.Partition}] = r
	}
	if len(c.pending) == 0 {
		return nil
	}
	err := client.CommitRecords(kgo.PreCommitFnContext(ctx, c.beforeCommit), slices.Collect(maps.Values(c.pending))...)
	if err == nil || slices.ContainsFunc(finalCommitErrors, func(final error) bool { return errors.Is(err, final) }) {
		clear(c.pending)
	}
	return err
}

// forget drops the pending offsets of the partitions that match.
func (c *offsetCommitter) forget(match func(topicPartition) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.pending, func(p topicPartition, _ *kgo.Record) bool { return match(p) })
}
