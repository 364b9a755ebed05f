package source

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.etcd.io/bbolt"
)

// recreatedMark is the metadata of an offset in a topic that was made again. It tells the
// members of the group that never saw the earlier topic.
const recreatedMark = "soe-topic-recreated"

// A topicID is Kafka's own name for one topic, which a later topic with the same name does
// not share. It is zero if the broker is too old to have one.
type topicID = [16]byte

// A topicTracker notices when a Kafka topic is deleted and made again. The new topic's
// offsets start again too, so its records need other IDs.
type topicTracker struct {
	names []string
	// reading has the topics that the client reads, and latest those of the last check.
	reading, latest map[string]topicID
	checked         time.Time
	checkErr        error

	mu sync.Mutex // guards first, which the client's callbacks use
	// first has the topics whose records are named without a topicID.
	first map[string]topicID
}

// unknownFirst is the first ID of a topic whose predecessor only another member has seen.
var unknownFirst = topicID{15: 1} // Kafka gives this ID to no ordinary topic.

// trackTopics reports a wrong address, password or topic at the start. A consumer would
// retry any of them for ever.
func trackTopics(ctx context.Context, access []kgo.Opt, cfg KafkaConfig) (*topicTracker, error) {
	client, err := kgo.NewClient(access...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	t := &topicTracker{names: cfg.Topics, reading: map[string]topicID{}, latest: map[string]topicID{}}
	if err := client.Ping(ctx); err != nil {
		return nil, err
	}
	if err := t.lookUp(ctx, client); err != nil {
		return nil, err
	}
	path := filepath.Join(cfg.StateDir, "topics.db")
	t.first, err = rememberFirst(path, t.latest)
	if err != nil {
		return nil, fmt.Errorf("keeping the topics' ids in %s: %w", path, err)
	}
	return t, nil
}

// rememberFirst stores the IDs of topics that the file at path lacks, and returns the
// stored ID of each. It holds the file only briefly, because dispatchers may share it.
func rememberFirst(path string, current map[string]topicID) (map[string]topicID, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: kafkaIdleTimeout})
	if err != nil {
		return nil, err
	}
	first := maps.Clone(current)
	err = db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte("first"))
		if err != nil {
			return err
		}
		for name, id := range current {
			if stored := bucket.Get([]byte(name)); len(stored) == len(id) {
				first[name] = topicID(stored)
			} else if err := bucket.Put([]byte(name), id[:]); err != nil {
				return err
			}
		}
		return nil
	})
	return first, errors.Join(err, db.Close())
}

// check looks the topics up, unless that was done a moment ago. It fails if one is missing.
func (t *topicTracker) check(ctx context.Context, client *kgo.Client) error {
	if time.Since(t.checked) >= topicCheckInterval {
		t.refresh(ctx, client)
	}
	return t.checkErr
}

// refresh looks the topics up now, and keeps any error for check to return.
func (t *topicTracker) refresh(ctx context.Context, client *kgo.Client) {
	ctx, cancel := context.WithTimeout(ctx, kafkaIdleTimeout)
	defer cancel()
	t.checkErr = t.lookUp(ctx, client)
	t.checked = time.Now()
}

// lookUp asks a broker for the topics' IDs.
func (t *topicTracker) lookUp(ctx context.Context, client *kgo.Client) error {
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range t.names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return fmt.Errorf("asking a broker for the topics: %w", err)
	}
	var problems []error
	for _, topic := range response.Topics {
		switch err := kerr.ErrorForCode(topic.ErrorCode); {
		case topic.Topic == nil:
		case err != nil && !errors.Is(err, kerr.LeaderNotAvailable):
			problems = append(problems, fmt.Errorf("topic %q: %w", *topic.Topic, err))
		case topic.TopicID != topicID{}:
			t.latest[*topic.Topic] = topic.TopicID
			if _, known := t.reading[*topic.Topic]; !known {
				t.reading[*topic.Topic] = topic.TopicID
			}
		}
	}
	return errors.Join(problems...)
}

// recreated lists the topics that are no longer those which the client reads.
func (t *topicTracker) recreated() []string {
	return slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return t.latest[name] == t.reading[name] })
}

// adoptLatest records that a new client reads the topics.
func (t *topicTracker) adoptLatest() { t.reading = maps.Clone(t.latest) }

// nameInIDs returns what the IDs of a topic's records start with: its name, and unless it
// is the first with that name, "@" and its ID as Kafka's tools print it.
func (t *topicTracker) nameInIDs(name string, id topicID) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if first, known := t.first[name]; !known || id == first || id == (topicID{}) {
		return name
	}
	return name + "@" + base64.RawURLEncoding.EncodeToString(id[:])
}

// writeMarks marks the offsets that are about to be committed to topics which were made again.
func (t *topicTracker) writeMarks(request *kmsg.OffsetCommitRequest) error {
	for _, topic := range request.Topics {
		if t.nameInIDs(topic.Topic, topic.TopicID) == topic.Topic {
			continue
		}
		for i := range topic.Partitions {
			topic.Partitions[i].Metadata = new(recreatedMark)
		}
	}
	return nil
}

// readMarks learns from the group's offsets which topics were made again.
func (t *topicTracker) readMarks(response *kmsg.OffsetFetchResponse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if partition.Metadata != nil && *partition.Metadata == recreatedMark {
				t.first[topic.Topic] = unknownFirst
			}
		}
	}
}
