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

// kafkaIdle is how long a poll may be empty before the brokers are asked
// whether they are there, since a poll says nothing of an outage.
const kafkaIdle = 5 * time.Second

// kafka holds rebalances off between Read and Commit, so it commits only
// partitions that it owns. The heartbeats go on meanwhile. A rebalance that
// waits recalls the batch, so it never waits long enough to expel this member.
type kafka struct {
	Options
	client   *kgo.Client
	name     string
	recalled chan struct{}
	held     []*kgo.Record
}

// Kafka joins a consumer group. A new group starts at the oldest record.
// The mechanism applies if b has a user.
func Kafka(ctx context.Context, b Broker, topics []string, mechanism string, o Options) (Source, error) {
	k := &kafka{
		Options: o, recalled: make(chan struct{}, 1),
		name: fmt.Sprintf("Kafka %s at %s, group %s", strings.Join(topics, ","), strings.Join(b.Addresses, ","), b.Group),
	}
	access := kafkaAccess(b, mechanism)
	if err := findTopics(ctx, access, topics); err != nil {
		return nil, err
	}
	var err error
	k.client, err = kgo.NewClient(append(access,
		kgo.ConsumerGroup(b.Group), kgo.ConsumeTopics(topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(batchBytes), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.SessionTimeout(b.Takeover), kgo.HeartbeatInterval(min(b.Takeover/5, 3*time.Second)),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsCallbackBlocked(func(context.Context, *kgo.Client) {
			select {
			case k.recalled <- struct{}{}:
			default:
			}
		}),
		kgo.OnPartitionsAssigned(k.note("took partitions")),
		kgo.OnPartitionsRevoked(k.note("gave partitions up")),
		kgo.OnPartitionsLost(k.note("lost partitions")),
	)...)
	if err != nil {
		return nil, err
	}
	return k, nil
}

func kafkaAccess(b Broker, mechanism string) []kgo.Opt {
	access := []kgo.Opt{kgo.SeedBrokers(b.Addresses...), kgo.ClientID("soe-dispatch")}
	if b.TLS != nil {
		access = append(access, kgo.DialTLSConfig(b.TLS))
	}
	switch login := (scram.Auth{User: b.User, Pass: b.Password}); {
	case b.User == "":
	case mechanism == Plain:
		access = append(access, kgo.SASL(plain.Auth{User: b.User, Pass: b.Password}.AsMechanism()))
	case mechanism == SCRAM256:
		access = append(access, kgo.SASL(login.AsSha256Mechanism()))
	default:
		access = append(access, kgo.SASL(login.AsSha512Mechanism()))
	}
	return access
}

// findTopics reports a wrong address, password or topic, which a consumer would
// try again for ever.
func findTopics(ctx context.Context, access []kgo.Opt, topics []string) error {
	client, err := kgo.NewClient(access...)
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
	answer, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, topic := range answer.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil && topic.Topic != nil && !errors.Is(err, kerr.LeaderNotAvailable) {
			return fmt.Errorf("topic %q: %w", *topic.Topic, err)
		}
	}
	return nil
}

func (k *kafka) note(what string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		if len(partitions) > 0 {
			k.Logger.Info(what, "partitions", fmt.Sprint(partitions))
		}
	}
}

func (k *kafka) String() string { return k.name }

func (k *kafka) Read(ctx context.Context) (Batch, error) {
	select {
	case <-k.recalled: // it was meant for the last batch
	default:
	}
	polling, cancel := context.WithTimeout(ctx, kafkaIdle)
	defer cancel()
	fetches := k.client.PollRecords(polling, k.Batch)
	if k.held = fetches.Records(); len(k.held) == 0 {
		k.client.AllowRebalance()
		if polling.Err() == nil {
			return Batch{}, fetches.Err()
		}
		pinging, cancel := context.WithTimeout(ctx, kafkaIdle)
		defer cancel()
		return Batch{}, k.client.Ping(pinging)
	}
	fetches.EachError(func(topic string, partition int32, err error) {
		k.Logger.Warn("cannot read a partition", "topic", topic, "partition", partition, "error", err)
	})
	records := make([]Record, len(k.held))
	for i, r := range k.held {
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
	return Batch{records, k.recalled}, nil
}

// Commit moves each partition's offset up to its first record that is not done,
// and goes back to read from there.
func (k *kafka) Commit(ctx context.Context, done []bool) error {
	defer k.client.AllowRebalance()
	var safe []*kgo.Record
	again := map[string]map[int32]kgo.EpochOffset{}
	for i, r := range k.held {
		switch _, stopped := again[r.Topic][r.Partition]; {
		case stopped:
		case done[i]:
			safe = append(safe, r)
		default:
			if again[r.Topic] == nil {
				again[r.Topic] = map[int32]kgo.EpochOffset{}
			}
			again[r.Topic][r.Partition] = kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset}
		}
	}
	k.held = nil
	var err error
	if len(safe) > 0 {
		err = k.client.CommitRecords(ctx, safe...)
	}
	k.client.SetOffsets(again)
	return err
}

func (k *kafka) Close(ctx context.Context) error {
	k.client.AllowRebalance()
	defer k.client.Close()
	if err := k.client.LeaveGroupContext(ctx); err != nil {
		k.Logger.Warn("cannot leave the group, which will notice by itself", "error", err)
	}
	return nil
}
