//go:build unix

package integration

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/soe-router/soe/cmd/soe/internal/dispatch"
	"github.com/soe-router/soe/test/certs"
)

// kafka starts a broker with the topic t, and returns the flags that read it.
func (s *fixture) kafka(options ...kfake.Opt) (*kfake.Cluster, []string) {
	broker, err := kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.SeedTopics(4, "t"), kfake.GroupMinSessionTimeout(time.Second))...)
	s.must(err)
	s.Cleanup(broker.Close)
	return broker, []string{"--kafka", broker.ListenAddrs()[0], "--topics", "t"}
}

func (s *fixture) produce(broker *kfake.Cluster, from, to int, access ...kgo.Opt) {
	producer, err := kgo.NewClient(append(access, kgo.SeedBrokers(broker.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	s.must(err)
	defer producer.Close()
	var records []*kgo.Record
	for n := from; n < to; n++ {
		records = append(records, &kgo.Record{
			Topic: "t", Partition: int32(n % keys % 4), Key: fmt.Append(nil, n%keys), Value: []byte(numbered(n)),
			Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}},
		})
	}
	s.must(producer.ProduceSync(s.Context(), records...).FirstErr())
}

func TestKillingADispatcherOfKafkaLosesNothing(t *testing.T) {
	s := newFixture(t, 1)
	broker, args := s.kafka()
	s.produce(broker, 0, 1500)
	s.testKills(1500, append(args, "--takeover-after", "2s")...)
}

// The group's rebalance timeout is a minute, so a member that held a rebalance
// up for its whole pause would be expelled, and say that it lost its partitions.
func TestPausedKafkaDispatchersRebalanceAndRepeatNothing(t *testing.T) {
	s := newFixture(t, 1)
	broker, args := s.kafka()
	args = append(args, "--takeover-after", "6s")
	s.produce(broker, 0, 1000)
	s.limitMailbox(130)
	first := s.start("first", args...)
	s.waitForReport("first", "paused", paused)
	second := s.start("second", args...)
	s.waitForReport("second", "paused with partitions of its own", paused)
	first.waitForOutput("gave partitions up")

	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(1000, 0)
	s.produce(broker, 1000, 2000)
	first.stop()
	s.produce(broker, 2000, 2100)
	s.waitForNumbered(2100, 0)
	second.stop()
	if said := first.output() + second.output(); strings.Contains(said, "lost partitions") {
		t.Error("a member was expelled")
	}
}

func TestKafkaOverTLSAndSASL(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	authority := certs.NewAuthority()
	ca, _, err := authority.Write(s.dir, "ca")
	s.must(err)
	pair := authority.Issue("127.0.0.1")
	certificate, err := tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	s.must(err)
	const password = "hunter2 é"
	mechanisms := []string{"plain", "scram-sha-256", "scram-sha-512"}
	options := []kfake.Opt{kfake.TLS(&tls.Config{Certificates: []tls.Certificate{certificate}}), kfake.EnableSASL()}
	for _, m := range mechanisms {
		options = append(options, kfake.Superuser(strings.ToUpper(m), m, password))
	}
	broker, args := s.kafka(options...)
	s.produce(broker, 0, 1, kgo.DialTLSConfig(authority.Trust()), kgo.SASL(plain.Auth{User: "plain", Pass: password}.AsMechanism()))

	login := func(mechanism, password string, more ...string) *process {
		return s.start("d", slices.Concat(args, more, []string{
			"--group", mechanism, "--sasl", mechanism, "--source-user", mechanism, "--source-password-file", s.write("password", password+"\r\n"),
		})...)
	}
	for i, m := range mechanisms {
		p := login(m, password, "--source-tls-ca", ca)
		if d := s.waitForDeliveries(i + 1)[i]; d.body != numbered(0) || d.key != "0" || d.headers["h"] != "v" || d.headers[dispatch.IDHeader] != "t/0/0" {
			t.Errorf("%s: got %+v", m, d)
		}
		p.stop("Posted 1 message.")
		if said := p.output() + login(m, "hunter2 wrong", "--source-tls-ca", ca).exits(1, "--source-password").output(); strings.Contains(said, "hunter2") {
			t.Errorf("the password was shown: %s", said)
		}
	}
	login("plain", password, "--source-tls").exits(1, "certificate")
	login("plain", password, "--source-tls-ca", ca, "--topics", "typo").exits(1, `topic "typo"`)
}

func TestATopicThatIsMadeAgainIsReadWithNewIDs(t *testing.T) {
	s := newFixture(t, 1)
	broker, args := s.kafka()
	s.produce(broker, 0, 14)
	s.limitMailbox(7)
	p := s.start("d", args...)
	s.waitForReport("d", "paused", paused)

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...))
	s.must(err)
	defer client.Close()
	deletion, creation := kmsg.NewPtrDeleteTopicsRequest(), kmsg.NewPtrCreateTopicsRequest()
	deletion.TopicNames, deletion.Topics = []string{"t"}, []kmsg.DeleteTopicsRequestTopic{{Topic: new("t")}}
	creation.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: 4, ReplicationFactor: 1}}
	for _, request := range []kmsg.Request{deletion, creation} {
		_, err := client.Request(t.Context(), request)
		s.must(err)
	}
	s.produce(broker, 14, 42)
	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(42, 0)
	p.stop("deleted and made again")

	// This dispatcher has never seen the first topic, and learns of it from the group.
	s.produce(broker, 42, 49)
	p = s.start("d", append(args, "--state-dir", t.TempDir())...)
	s.waitForNumbered(49, 0)
	p.stop()
	ids := map[string]bool{}
	for i, d := range s.waitForDeliveries(49) {
		id := d.headers[dispatch.IDHeader]
		if ids[id] || i >= 42 && !strings.HasPrefix(id, "t@") {
			t.Errorf("%s has the ID %s", d.body, id)
		}
		ids[id] = true
	}
}

func TestRecordsThatKafkaDeletesUnreadAreLogged(t *testing.T) {
	s := newFixture(t, 1)
	s.startSink()
	broker, args := s.kafka()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	s.must(err)
	defer client.Close()
	// produce adds records to partition 0, and then deletes those before an offset.
	produce := func(count int, keepFrom int64) {
		for range count {
			s.must(client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte("1")}).FirstErr())
		}
		deletion := kmsg.NewPtrDeleteRecordsRequest()
		deletion.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: keepFrom}}}}
		_, err := deletion.RequestWith(t.Context(), client)
		s.must(err)
	}

	// A new group has lost nothing, and neither has one that read the records in time.
	produce(3, 2)
	p := s.start("d", args...)
	s.waitForDeliveries(1)
	produce(0, 3)
	produce(1, 3)
	s.waitForDeliveries(2)
	p.stop()
	if strings.Contains(p.output(), "level=WARN") {
		t.Errorf("it warned:\n%s", p.output())
	}

	produce(3, 6)
	p = s.start("d", args...)
	s.waitForDeliveries(3)
	p.waitForOutput("topic=t partition=0 first_offset=4 last_offset=5")

	// The broker holds the fetches back, as if the dispatcher had fallen behind.
	fetching, resume := make(chan struct{}), make(chan struct{})
	broker.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		broker.DropControl()
		close(fetching)
		broker.SleepControl(func() { <-resume })
		return nil, nil, false
	})
	<-fetching
	produce(4, 10)
	close(resume)
	s.waitForDeliveries(4)
	p.stop("topic=t partition=0 first_offset=7 last_offset=9")
	if n := strings.Count(p.output(), "level=WARN"); n != 2 {
		t.Errorf("it gave %d warnings:\n%s", n, p.output())
	}
}
