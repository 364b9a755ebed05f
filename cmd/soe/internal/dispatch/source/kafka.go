package source

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The SASL mechanisms.
const (
	SCRAM512 = "scram-sha-512"
	SCRAM256 = "scram-sha-256"
	Plain    = "plain"
)

// kafkaIdleTimeout is how long a poll may stay empty before the brokers are pinged. An
// empty poll alone does not tell a quiet topic from an outage.
const kafkaIdleTimeout = 5 * time.Second

// A kafkaSource blocks rebalances between Read and Commit, so it commits only partitions
// that it owns. Heartbeats go on meanwhile. When a rebalance is waiting, the batch is
// revoked, so the group never waits long enough to expel this member.
type kafkaSource struct {
	Options
	client *kgo.Client
	name   string
	// revoked is signalled when a rebalance is waiting for this member.
	revoked chan struct{}
	// uncommitted holds the records of the last Read, until Commit.
	uncommitted []*kgo.Record
}

// Kafka returns a source that is a member of a consumer group. A new group starts at the
// oldest record. The SASL mechanism applies only if b has a user.
func Kafka(ctx context.Context, b Broker, topics []string, mechanism string, o Options) (Source, error) {
	k := &kafkaSource{
		Options: o, revoked: make(chan struct{}, 1),
		name: fmt.Sprintf("Kafka %s at %s, group %s", strings.Join(topics, ","), strings.Join(b.Addresses, ","), b.Group),
	}
	clientOptions := kafkaClientOptions(b, mechanism)
	if err := checkTopics(ctx, clientOptions, topics); err != nil {
		return nil, err
	}
	var err error
	k.client, err = kgo.NewClient(append(clientOptions,
		kgo.ConsumerGroup(b.Group), kgo.ConsumeTopics(topics...),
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
		kgo.OnPartitionsAssigned(k.logPartitions("took partitions")),
		kgo.OnPartitionsRevoked(k.logPartitions("gave partitions up")),
		kgo.OnPartitionsLost(k.logPartitions("lost partitions")),
	)...)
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

// checkTopics reports a wrong address, password or topic at the start. A consumer would
// retry any of them for ever.
func checkTopics(ctx context.Context, clientOptions []kgo.Opt, topics []string) error {
	client, err := kgo.NewClient(clientOptions...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil && topic.Topic != nil && !errors.Is(err, kerr.LeaderNotAvailable) {
			return fmt.Errorf("topic %q: %w", *topic.Topic, err)
		}
	}
	return nil
}

// logPartitions returns a rebalance callback that logs the partitions concerned.
func (k *kafkaSource) logPartitions(message string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		if len(partitions) > 0 {
			k.Logger.Info(message, "partitions", fmt.Sprint(partitions))
		}
	}
}

func (k *kafkaSource) String() string { return k.name }

func (k *kafkaSource) Read(ctx context.Context) (Batch, error) {
	select {
	case <-k.revoked: // This signal was meant for the previous batch.
	default:
	}
	pollCtx, cancel := context.WithTimeout(ctx, kafkaIdleTimeout)
	defer cancel()
	fetches := k.client.PollRecords(pollCtx, k.BatchSize)
	k.uncommitted = fetches.Records()
	if len(k.uncommitted) == 0 {
		k.client.AllowRebalance()
		if pollCtx.Err() == nil {
			return Batch{}, fetches.Err()
		}
		pingCtx, cancel := context.WithTimeout(ctx, kafkaIdleTimeout)
		defer cancel()
		return Batch{}, k.client.Ping(pingCtx)
	}
	fetches.EachError(func(topic string, partition int32, err error) {
		k.Logger.Warn("cannot read a partition", "topic", topic, "partition", partition, "error", err)
	})
	records := make([]Record, len(k.uncommitted))
	for i, r := range k.uncommitted {
		partition := r.Topic + "/" + strconv.Itoa(int(r.Partition))
		records[i] = Record{
			ID: partition + "/" + strconv.FormatInt(r.Offset, 10), Origin: r.Topic, Partition: partition,
			Key: string(r.Key), Value: r.Value,
		}
		if len(r.Headers) > 0 {
			records[i].Headers = make(map[string]string, len(r.Headers))
		}
		for _, h := range r.Headers {
			records[i].Headers[h.Key] = string(h.Value)
		}
	}
	return Batch{records, k.revoked}, nil
}

// Commit advances each partition's offset to its first record that is not done, and
// rewinds the consumer to read from there.
func (k *kafkaSource) Commit(ctx context.Context, done []bool) error {
	defer k.client.AllowRebalance()
	var finished []*kgo.Record
	rewind := map[string]map[int32]kgo.EpochOffset{}
	for i, r := range k.uncommitted {
		switch _, stopped := rewind[r.Topic][r.Partition]; {
		case stopped:
		case done[i]:
			finished = append(finished, r)
		default:
			if rewind[r.Topic] == nil {
				rewind[r.Topic] = map[int32]kgo.EpochOffset{}
			}
			rewind[r.Topic][r.Partition] = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset}
		}
	}
	k.uncommitted = nil
	var err error
	if len(finished) > 0 {
		err = k.client.CommitRecords(ctx, finished...)
	}
	k.client.SetOffsets(rewind)
	return err
}

func (k *kafkaSource) Close(ctx context.Context) error {
	k.client.AllowRebalance()
	defer k.client.Close()
	if err := k.client.LeaveGroupContext(ctx); err != nil {
		k.Logger.Warn("cannot leave the group, which will notice by itself", "error", err)
	}
	return nil
}
