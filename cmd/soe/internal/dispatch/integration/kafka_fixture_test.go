//go:build unix

package integration

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/soe-router/soe/test/certs"
)

const (
	kafkaPartitions = 4
	kafkaPassword   = "hunter2 é"
	// kafkaMinSessionTimeout is the least --takeover-after that the tests' brokers accept.
	kafkaMinSessionTimeout = 2 * time.Second
)

// saslMechanisms are also the names of the brokers' users, each of which has kafkaPassword.
var saslMechanisms = []string{"plain", "scram-sha-256", "scram-sha-512"}

// A kafkaBroker is one listener of a broker, which is kfake or a real one.
type kafkaBroker struct {
	address string
	// certificates is set if the listener wants TLS with a client's certificate, and SASL.
	certificates *kafkaCertificates
	// fake is nil for a real broker.
	fake *kfake.Cluster
}

// kafkaCertificates are a CA, and one certificate that serves both the broker and its clients.
type kafkaCertificates struct {
	authority, pair           *certs.Pair
	caFile, certFile, keyFile string
}

func newKafkaCertificates(t *testing.T) *kafkaCertificates {
	c, dir := &kafkaCertificates{authority: certs.NewAuthority()}, t.TempDir()
	c.pair = c.authority.Issue("127.0.0.1")
	var caErr, pairErr error
	c.caFile, _, caErr = c.authority.Write(dir, "ca")
	c.certFile, c.keyFile, pairErr = c.pair.Write(dir, "pair")
	if err := errors.Join(caErr, pairErr); err != nil {
		t.Fatal(err)
	}
	return c
}

// flags returns the dispatcher's flags that trust the CA and show the certificate.
func (c *kafkaCertificates) flags() []string {
	return []string{"--source-tls-ca", c.caFile, "--source-tls-client-cert", c.certFile, "--source-tls-client-key", c.keyFile}
}

// startFakeKafka starts kfake. Without certificates it wants neither TLS nor a login.
func (s *fixture) startFakeKafka(certificates *kafkaCertificates, options ...kfake.Opt) kafkaBroker {
	options = append(options, kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(kafkaMinSessionTimeout))
	if certificates != nil {
		config := certificates.authority.Trust(certificates.pair)
		config.ClientCAs, config.ClientAuth = config.RootCAs, tls.RequireAndVerifyClientCert
		options = append(options, kfake.TLS(config), kfake.EnableSASL())
		for _, m := range saslMechanisms {
			options = append(options, kfake.Superuser(strings.ToUpper(m), m, kafkaPassword))
		}
	}
	fake, err := kfake.NewCluster(options...)
	s.must(err)
	s.Cleanup(fake.Close)
	return kafkaBroker{address: fake.ListenAddrs()[0], certificates: certificates, fake: fake}
}

// A kafkaFixture is a fixture with a topic of its own, so tests can share a broker. The
// dispatchers' group has the topic's name.
type kafkaFixture struct {
	*fixture
	broker kafkaBroker
	topic  string
	client *kgo.Client
}

// kafka makes a new topic on the broker.
func (s *fixture) kafka(broker kafkaBroker) *kafkaFixture {
	k := &kafkaFixture{fixture: s, broker: broker, topic: rand.Text()[:8]}
	k.client = k.connect()
	k.createTopic()
	return k
}

// fakeBroker skips the test unless the broker is kfake, which can be made to misbehave.
func (s *kafkaFixture) fakeBroker() *kfake.Cluster {
	if s.broker.fake == nil {
		s.Skip("only kfake can be told how to answer a request")
	}
	return s.broker.fake
}

// args returns the flags that read the topic, followed by more.
func (s *kafkaFixture) args(more ...string) []string {
	return slices.Concat([]string{"--kafka", s.broker.address, "--topics", s.topic, "--group", s.topic}, more)
}

// connect returns a client that produces to the topic.
func (s *kafkaFixture) connect(options ...kgo.Opt) *kgo.Client {
	options = append(options,
		kgo.SeedBrokers(s.broker.address), kgo.DefaultProduceTopic(s.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		// A real broker takes a moment to serve a new topic, so the client retries soon and without a limit.
		kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	)
	if c := s.broker.certificates; c != nil {
		options = append(options, kgo.DialTLSConfig(c.authority.Trust(c.pair)), kgo.SASL(plain.Auth{User: "plain", Pass: kafkaPassword}.AsMechanism()))
	}
	client, err := kgo.NewClient(options...)
	s.must(err)
	s.Cleanup(client.Close)
	return client
}

// mustSucceed ends the test if the code is one of Kafka's errors.
func (s *kafkaFixture) mustSucceed(code int16) {
	s.Helper()
	s.must(kerr.ErrorForCode(code))
}

// createTopic makes the topic, and returns its ID as Kafka's tools print it.
func (s *kafkaFixture) createTopic() string {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: s.topic, NumPartitions: kafkaPartitions, ReplicationFactor: 1}}
	response, err := request.RequestWith(s.Context(), s.client)
	s.must(err)
	created := response.Topics[0]
	s.mustSucceed(created.ErrorCode)

	// The controller has answered, but the broker may not have heard of the topic yet.
	s.waitFor("the new topic", func() bool { return s.describeTopic().TopicID == created.TopicID })
	// A client never produces to the successor of a topic that it has known.
	s.client.Close()
	s.client = s.connect()
	return base64.RawURLEncoding.EncodeToString(created.TopicID[:])
}

func (s *kafkaFixture) describeTopic() kmsg.MetadataResponseTopic {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &s.topic}}
	response, err := request.RequestWith(s.Context(), s.client)
	s.must(err)
	return response.Topics[0]
}

func (s *kafkaFixture) deleteTopic() {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TimeoutMillis = int32(testTimeout.Milliseconds())
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &s.topic}}
	response, err := request.RequestWith(s.Context(), s.client)
	s.must(err)
	s.mustSucceed(response.Topics[0].ErrorCode)
}

// numberedRecords returns numbered messages as records. Each key keeps to one partition.
func numberedRecords(from, to int) (records []*kgo.Record) {
	for n := from; n < to; n++ {
		records = append(records, &kgo.Record{
			Partition: int32(n % keys % kafkaPartitions), Key: fmt.Append(nil, n%keys), Value: []byte(numbered(n)),
			Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}},
		})
	}
	return records
}

// produce adds numbered messages to the topic.
func (s *kafkaFixture) produce(from, to int) {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), testTimeout)
	defer cancel()
	s.must(s.client.ProduceSync(ctx, numberedRecords(from, to)...).FirstErr())
}
