package source

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A retentionTracker notices records that Kafka deletes before they are read, which the
// client skips without an error. A gap between offsets alone does not show that, because
// compaction and transactions leave gaps too.
type retentionTracker struct {
	logger *slog.Logger

	mu sync.Mutex // guards next, which the client's callbacks use
	// next has the offset to be read next. It lacks the partitions that the group has never read.
	next map[topicPartition]int64
}

type topicPartition struct {
	topic     string
	partition int32
}

// expect sets the offset at which a partition is read next. A negative one means none.
func (t *retentionTracker) expect(topic string, partition int32, offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if offset < 0 {
		delete(t.next, topicPartition{topic, partition})
	} else {
		t.next[topicPartition{topic, partition}] = offset
	}
}

// expectCommitted takes the group's offsets in the partitions that this member has been given.
func (t *retentionTracker) expectCommitted(response *kmsg.OffsetFetchResponse) {
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			t.expect(topic.Topic, partition.Partition, partition.Offset)
		}
	}
}

// observe warns if a partition's records come from beyond the expected offset, because
// the partition now starts later than that. It also warns if the broker has lost the end of
// a partition, which the client reports only once before it reads on.
func (t *retentionTracker) observe(p kgo.FetchTopicPartition) {
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](p.Err); ok {
		t.logger.Warn("Kafka has lost records that were already read, so new records may get their ids",
			"topic", loss.Topic, "partition", loss.Partition, "read_to", loss.ConsumedTo, "resumed_at", loss.ResetTo)
	}
	if len(p.Records) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	key := topicPartition{p.Topic, p.Partition}
	next, known := t.next[key]
	if start := min(p.LogStartOffset, p.Records[0].Offset); known && start > next {
		t.logger.Warn("Kafka deleted part of a partition before it was read, so the records there are lost",
			"topic", p.Topic, "partition", p.Partition, "first_offset", next, "last_offset", start-1)
	}
	t.next[key] = p.Records[len(p.Records)-1].Offset + 1
}
