package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/soe-router/soe/internal/wait"
)

// The SASL mechanisms.
const (
	SCRAM512 = "scram-sha-512"
	SCRAM256 = "scram-sha-256"
	Plain    = "plain"
)

const (
	// kafkaIdleTimeout is how long a poll may stay empty, and how long a check of the topics
	// or another attempt at a commit may take.
	kafkaIdleTimeout = 5 * time.Second
	// kafkaMinPoll is the shortest time that a poll gets. With none, it would not even
	// return the records that the client has fetched.
	kafkaMinPoll = time.Millisecond
	// topicCheckInterval is how old a check of the topics may be when records are read.
	// A poll alone does not tell a quiet topic from a deleted one, or from an outage.
	topicCheckInterval = time.Second
)

// KafkaConfig says which topics to read.
type KafkaConfig struct {
	Topics []string
	// Mechanism is the SASL mechanism. It applies only if the broker has a user.
	Mechanism string
	// StateDir holds the first ID that each topic was seen to have.
	StateDir string
}

// A kafkaSource blocks rebalances while it holds records, so it commits only partitions
// that it owns. Heartbeats go on meanwhile. When a rebalance is waiting, the records are
// revoked, so the group never waits long enough to expel this member.
type kafkaSource struct {
	Options
	client        *kgo.Client
	clientOptions []kgo.Opt
	name          string
	topics        *topicTracker
	retention     retentionTracker
	offsets       offsetCommitter
	// revoked is signalled when a rebalance is waiting for this member.
	revoked chan struct{}
	held    []heldRecord // oldest first
}

// A heldRecord is a record that was read. It may be committed and still be held, behind
// one of another partition.
type heldRecord struct {
	*kgo.Record
	committed bool
}

// Kafka returns a source that is a member of a consumer group. A new group starts at the
// oldest record.
func Kafka(ctx context.Context, b Broker, cfg KafkaConfig, o Options) (Source, error) {
	k := &kafkaSource{
		Options: o, revoked: make(chan struct{}, 1),
		name:      fmt.Sprintf("Kafka %s at %s, group %s", strings.Join(cfg.Topics, ","), strings.Join(b.Addresses, ","), b.Group),
		retention: retentionTracker{logger: o.Logger, next: map[topicPartition]int64{}},
	}
	k.clientOptions = kafkaClientOptions(b, cfg.Mechanism)
	var err error
	k.topics, err = trackTopics(ctx, k.clientOptions, cfg)
	if err != nil {
		return nil, err
	}
	k.offsets = offsetCommitter{beforeCommit: k.topics.writeMarks, pending: map[topicPartition]*kgo.Record{}}
	k.clientOptions = append(k.clientOptions,
		kgo.ConsumerGroup(b.Group), kgo.ConsumeTopics(cfg.Topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(maxBatchBytes), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.SessionTimeout(b.SessionTimeout), kgo.HeartbeatInterval(min(b.SessionTimeout/5, 3*time.Second)),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsCallbackBlocked(func(context.Context, *kgo.Client) {
			select {
			case k.revoked <- struct{}{}:
			default:
			}
		}),
		kgo.OnPartitionsAssigned(k.onAssigned), kgo.OnPartitionsRevoked(k.onRevoked), kgo.OnPartitionsLost(k.onLost),
		kgo.OnOffsetsFetched(func(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
			k.topics.readMarks(response)
			k.retention.expectCommitted(response)
			return nil
		}),
	)
	k.client, err = kgo.NewClient(k.clientOptions...)
	if err != nil {
		return nil, err
	}
	return k, nil
}

// kafkaClientOptions returns the options that reach the brokers and log in to them.
func kafkaClientOptions(b Broker, mechanism string) []kgo.Opt {
	clientOptions := []kgo.Opt{kgo.SeedBrokers(b.Addresses...), kgo.ClientID("soe-dispatch")}
	if b.GetTLS != nil {
		clientOptions = append(clientOptions, kgo.Dialer(b.dialTLS))
	}
	switch login := (scram.Auth{User: b.User, Pass: b.Password}); {
	case b.User == "":
	case mechanism == Plain:
		clientOptions = append(clientOptions, kgo.SASL(plain.Auth{User: b.User, Pass: b.Password}.AsMechanism()))
	case mechanism == SCRAM256:
		clientOptions = append(clientOptions, kgo.SASL(login.AsSha256Mechanism()))
	default:
		clientOptions = append(clientOptions, kgo.SASL(login.AsSha512Mechanism()))
	}
	return clientOptions
}

func (k *kafkaSource) onAssigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	k.logPartitions("took partitions", partitions)
}

// onRevoked makes a last attempt at a commit that has failed, while the partitions are still
// this member's.
func (k *kafkaSource) onRevoked(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	_ = k.retryCommit(ctx, client) // The first failure was logged.
	k.offsets.forget(func(p topicPartition) bool { return slices.Contains(partitions[p.topic], p.partition) })
	k.logPartitions("gave partitions up", partitions)
}

// onLost is called when the member has lost its session, and with it all of its partitions.
func (k *kafkaSource) onLost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	k.offsets.forget(func(topicPartition) bool { return true })
	k.logPartitions("lost partitions", partitions)
}

func (k *kafkaSource) logPartitions(message string, partitions map[string][]int32) {
	if len(partitions) > 0 {
		k.Logger.Info(message, "partitions", fmt.Sprint(partitions))
	}
}

// retryCommit commits the offsets whose commit has failed, if there are any.
func (k *kafkaSource) retryCommit(ctx context.Context, client *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaIdleTimeout)
	defer cancel()
	return k.offsets.commit(ctx, client)
}

// recreatedTopics lists the topics that were made again, and drops their pending offsets.
func (k *kafkaSource) recreatedTopics() []string {
	recreated := k.topics.recreated()
	k.offsets.forget(func(p topicPartition) bool { return slices.Contains(recreated, p.topic) })
	return recreated
}

func (k *kafkaSource) String() string { return k.name }

func (k *kafkaSource) Read(ctx context.Context, maxWait time.Duration) (Batch, error) {
	// The other topics are still read while one is missing.
	checkErr := k.topics.check(ctx, k.client)
	if recreated := k.recreatedTopics(); len(recreated) > 0 {
		if len(k.held) > 0 {
			// The held records are the only copy, and a rejoin would give them up.
			wait.Sleep(ctx, maxWait)
			return Batch{}, nil
		}
		k.Logger.Warn("a topic was deleted and made again, so its records that were not yet read are lost", "topics", strings.Join(recreated, ","))
		return Batch{}, k.rejoin(ctx)
	}
	// Reading on after a failed commit would let more than one batch repeat.
	if err := k.retryCommit(ctx, k.client); err != nil {
		return Batch{}, fmt.Errorf("committing: %w", err)
	}
	if len(k.held) == 0 {
		select {
		case <-k.revoked: // This signal was meant for records that are no longer held.
		default:
		}
	}
	pollCtx, cancel := context.WithTimeout(ctx, min(max(maxWait, kafkaMinPoll), kafkaIdleTimeout))
	defer cancel()
	fetches := k.client.PollRecords(pollCtx, k.BatchSize)
	fetches.EachPartition(k.retention.observe)
	var records []Record
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			name := k.topics.nameInIDs(topic.Topic, topic.TopicID)
			topic.EachRecord(func(r *kgo.Record) {
				k.held, records = append(k.held, heldRecord{Record: r}), append(records, kafkaRecord(r, name))
			})
		}
	}
	if len(records) == 0 {
		k.allowRebalanceIfIdle()
		if pollCtx.Err() == nil {
			return Batch{}, cmp.Or(checkErr, fetches.Err())
		}
		return Batch{}, k.topics.check(ctx, k.client)
	}
	fetches.EachError(func(topic string, partition int32, err error) {
		k.Logger.Warn("cannot read a partition", "topic", topic, "partition", partition, "error", err)
	})
	return Batch{records, k.revoked}, nil
}

// kafkaRecord converts a record, and gives it the ID "topicName/partition/offset".
func kafkaRecord(r *kgo.Record, topicName string) Record {
	partition := "/" + strconv.Itoa(int(r.Partition))
	record := Record{
		ID: topicName + partition + "/" + strconv.FormatInt(r.Offset, 10), Origin: r.Topic, Partition: r.Topic + partition,
		Key: string(r.Key), Value: r.Value,
	}
	if len(r.Headers) > 0 {
		record.Headers = make(map[string]string, len(r.Headers))
	}
	for _, h := range r.Headers {
		record.Headers[h.Key] = string(h.Value)
	}
	return record
}

// rejoin replaces the client, which never reads a topic that was made again.
func (k *kafkaSource) rejoin(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaIdleTimeout)
	defer cancel()
	_ = k.Close(ctx) // It logs its own failure.
	client, err := kgo.NewClient(k.clientOptions...)
	if err != nil {
		return err
	}
	k.client = client
	k.topics.adoptLatest()
	return nil
}

// Commit advances each partition's offset to its first record that is not done.
func (k *kafkaSource) Commit(ctx context.Context, done []bool) error {
	defer k.allowRebalanceIfIdle()
	// Before Kafka 4.2, an offset of a deleted topic would be committed to its successor,
	// whose first records would then be skipped. A second is enough to make a topic again, so
	// the last check will not do.
	k.topics.refresh(ctx, k.client)
	recreated := k.recreatedTopics()
	var finished []*kgo.Record
	stopped := map[topicPartition]bool{}
	for i, r := range k.held {
		switch partition := (topicPartition{r.Topic, r.Partition}); {
		case r.committed || stopped[partition] || slices.Contains(recreated, r.Topic):
		case done[i]:
			finished, k.held[i].committed = append(finished, r.Record), true
		default:
			stopped[partition] = true
		}
	}
	k.held = slices.Delete(k.held, 0, DonePrefix(done))
	return k.offsets.commit(ctx, k.client, finished...)
}

// Release rewinds the consumer to each partition's first record that is not committed.
func (k *kafkaSource) Release(context.Context) {
	recreated := k.topics.recreated()
	rewind := map[string]map[int32]kgo.EpochOffset{}
	for _, r := range k.held {
		if _, rewound := rewind[r.Topic][r.Partition]; rewound || r.committed || slices.Contains(recreated, r.Topic) {
			continue
		}
		if rewind[r.Topic] == nil {
			rewind[r.Topic] = map[int32]kgo.EpochOffset{}
		}
		rewind[r.Topic][r.Partition] = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset}
		k.retention.expect(r.Topic, r.Partition, r.Offset)
	}
	k.held = nil
	k.client.SetOffsets(rewind)
	k.client.AllowRebalance()
}

// allowRebalanceIfIdle lets the group rebalance, unless records are held.
func (k *kafkaSource) allowRebalanceIfIdle() {
	if len(k.held) == 0 {
		k.client.AllowRebalance()
	}
}

func (k *kafkaSource) Close(ctx context.Context) error {
	k.client.AllowRebalance()
	defer k.client.Close()
	if err := k.client.LeaveGroupContext(ctx); err != nil {
		k.Logger.Warn("cannot leave the group, which will notice by itself", "error", err)
	}
	return nil
}
