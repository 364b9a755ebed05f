//go:build unix

package integration

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/dispatch"
)

// kafkaTests run against kfake in TestFakeKafka, and against Apache Kafka in TestRealKafka.
// The slowest come first.
var kafkaTests = []struct {
	name string
	run  func(*kafkaFixture)
}{
	{"killing a dispatcher loses nothing", testKafkaKills},
	{"paused dispatchers rebalance and repeat nothing", testKafkaPausedRebalance},
	{"a full mailbox holds it up only beyond the buffer", testKafkaBuffer},
	{"a rebalance gives the buffer back", testKafkaRebalanceWithBuffer},
	{"records that are deleted unread are logged", testKafkaRetention},
	{"records that are deleted during a fetch are logged", testKafkaRetentionWhileReading},
	{"a topic that is made again is read with new IDs", testKafkaRecreatedTopic},
	{"it is not committed past a record that waits", testKafkaWaitingRecord},
	{"only committed transactions are read", testKafkaTransactions},
	{"a failed commit is made again before more is read", testKafkaFailedCommit},
	{"a refused session timeout is reported", testKafkaRefusedSessionTimeout},
}

// kafkaLoginTest names testKafkaLogin, which needs a broker that wants TLS and a password.
const kafkaLoginTest = "it logs in over TLS with each SASL mechanism"

func TestFakeKafka(t *testing.T) {
	t.Parallel()
	for _, test := range kafkaTests {
		t.Run(test.name, func(t *testing.T) {
			s := newFixture(t, 1)
			test.run(s.kafka(s.startFakeKafka(nil)))
		})
	}
	t.Run(kafkaLoginTest, func(t *testing.T) {
		s := newFixture(t, 1)
		testKafkaLogin(s.kafka(s.startFakeKafka(newKafkaCertificates(t))))
	})
}

func testKafkaKills(s *kafkaFixture) {
	s.produce(0, 1500)
	s.testKills(1500, s.args("--takeover-after", "2s")...)
}

// The group's rebalance timeout is a minute, so a member that held a rebalance
// up for its whole pause would be expelled, and say that it lost its partitions.
func testKafkaPausedRebalance(s *kafkaFixture) {
	args := s.args("--takeover-after", "6s")
	s.produce(0, 1000)
	s.limitMailbox(130)
	first := s.start("first", args...)
	s.waitForReport("first", "paused", paused)
	second := s.start("second", args...)
	s.waitForReport("second", "paused with partitions of its own", paused)
	first.waitForOutput("gave partitions up")

	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(1000, 0)
	s.produce(1000, 2000)
	first.stop()
	s.produce(2000, 2100)
	s.waitForNumbered(2100, 0)
	second.stop()
	if said := first.output() + second.output(); strings.Contains(said, "lost partitions") {
		s.Error("a member was expelled")
	}
}

func testKafkaBuffer(s *kafkaFixture) {
	s.testBuffer(s.produce, s.args("--takeover-after", "2s")...)
}

func testKafkaWaitingRecord(s *kafkaFixture) {
	args := s.args(append(s.withOther(), "--script", s.write("alternate.star", alternateScript))...)
	s.limitMailbox(5)
	s.produce(0, 100)
	p := s.start("d", args...)
	p.waitForMetrics(map[string]float64{`app_posted_total{app="other"}`: 50})
	p.stop("Posted 55 messages.")
	s.limitMailbox(1e6)
	s.start("d", args...)
	s.startSink()
	s.waitFor("every record that waited", func() bool {
		bodies := map[string]bool{}
		for _, d := range s.waitForDeliveries(50) {
			bodies[d.body] = true
		}
		return len(bodies) == 50
	})
}

func testKafkaRebalanceWithBuffer(s *kafkaFixture) {
	args := s.args(append(s.withOther(), "--takeover-after", "6s")...)
	s.limitMailbox(30)
	s.produce(0, 200)
	first := s.start("first", args...)
	first.waitForMetrics(map[string]float64{`app_posted_total{app="other"}`: 200})
	second := s.start("second", args...)
	first.waitForOutput("gave partitions up")
	s.waitFor("the second to read", func() bool { return second.metrics()["read_total"] > 0 })
	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(200, 0)
	if strings.Contains(first.output(), "lost partitions") {
		s.Error("a member was expelled")
	}
}

func testKafkaLogin(s *kafkaFixture) {
	s.startSink()
	s.produce(0, 1)
	login := func(mechanism, password string, more ...string) *process {
		return s.start("d", slices.Concat([]string{
			"--kafka", s.broker.address, "--group", s.topic + mechanism,
			"--sasl", mechanism, "--source-user", mechanism, "--source-password-file", s.write("password", password+"\r\n"),
		}, more)...)
	}
	access := append([]string{"--topics", s.topic}, s.broker.certificates.flags()...)
	for i, m := range saslMechanisms {
		p := login(m, kafkaPassword, access...)
		if d := s.waitForDeliveries(i + 1)[i]; d.body != numbered(0) || d.key != "0" || d.headers["h"] != "v" || d.headers[dispatch.IDHeader] != s.topic+"/0/0" {
			s.Errorf("%s: got %+v", m, d)
		}
		p.stop("Posted 1 message.")
		if said := p.output() + login(m, "hunter2 wrong", access...).exits(1, "--source-password").output(); strings.Contains(said, "hunter2") {
			s.Errorf("the password was shown: %s", said)
		}
	}
	login("plain", kafkaPassword, "--topics", s.topic, "--source-tls").exits(1, "certificate")
	login("plain", kafkaPassword, append([]string{"--topics", "typo"}, s.broker.certificates.flags()...)...).exits(1, `topic "typo"`)
}

func testKafkaRecreatedTopic(s *kafkaFixture) {
	s.produce(0, 14)
	s.limitMailbox(7)
	// A script gives the dispatcher a buffer, so it reads on if the partitions arrive one by one.
	script := s.write("post.star", "def route(msg):\n    return post()")
	p := s.start("d", s.args("--script", script, "--metrics-listen", "127.0.0.1:0")...)
	// The dispatcher must have read every record, since the deletion takes the others with it.
	p.waitForMetrics(map[string]float64{"posted_total": 7, "read_total": 14})

	s.deleteTopic()
	s.createTopic()
	s.produce(14, 42)
	s.limitMailbox(1e6)
	s.startSink()
	s.waitForNumbered(42, 0)
	p.stop("deleted and made again")

	// This dispatcher has never seen the first topic, and learns of it from the group.
	s.produce(42, 49)
	p = s.start("d", s.args("--state-dir", s.TempDir())...)
	s.waitForNumbered(49, 0)
	p.stop()
	s.checkUniqueIDs()
	for _, d := range s.waitForDeliveries(49)[42:] {
		if id := d.headers[dispatch.IDHeader]; !strings.HasPrefix(id, s.topic+"@") {
			s.Errorf("%s has the ID %s", d.body, id)
		}
	}
}

// checkUniqueIDs fails if two deliveries have the same ID.
func (s *fixture) checkUniqueIDs() {
	bodies := map[string]string{}
	for _, d := range s.waitForDeliveries(0) {
		id := d.headers[dispatch.IDHeader]
		if earlier, seen := bodies[id]; seen {
			s.Errorf("%s and %s have the ID %s", earlier, d.body, id)
		}
		bodies[id] = d.body
	}
}

// produceAndTrim adds records to partition 0, and then deletes those before an offset.
func (s *kafkaFixture) produceAndTrim(count int, keepFrom int64) {
	for range count {
		s.must(s.client.ProduceSync(s.Context(), &kgo.Record{Value: []byte("1")}).FirstErr())
	}
	deletion := kmsg.NewPtrDeleteRecordsRequest()
	deletion.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: s.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: keepFrom}}}}
	response, err := deletion.RequestWith(s.Context(), s.client)
	s.must(err)
	s.mustSucceed(response.Topics[0].Partitions[0].ErrorCode)
}

// stopWithWarnings stops a dispatcher, and checks how many warnings it gave.
func (p *process) stopWithWarnings(want int, wantOutput ...string) {
	p.s.Helper()
	p.stop(wantOutput...)
	if got := strings.Count(p.output(), "level=WARN"); got != want {
		p.s.Errorf("it gave %d warnings, want %d", got, want)
	}
}

func testKafkaRetention(s *kafkaFixture) {
	s.startSink()
	// A new group has lost nothing, and neither has one that read the records in time.
	s.produceAndTrim(3, 2)
	p := s.start("d", s.args()...)
	s.waitForDeliveries(1)
	s.produceAndTrim(0, 3)
	s.produceAndTrim(1, 3)
	s.waitForDeliveries(2)
	p.stopWithWarnings(0)

	s.produceAndTrim(3, 6)
	p = s.start("d", s.args()...)
	s.waitForDeliveries(3)
	p.stopWithWarnings(1, "topic="+s.topic+" partition=0 first_offset=4 last_offset=5")
}

func testKafkaRetentionWhileReading(s *kafkaFixture) {
	fake := s.fakeBroker()
	s.startSink()
	s.produceAndTrim(1, 0)
	p := s.start("d", s.args()...)
	s.waitForDeliveries(1)

	// The broker holds the fetches back, as if the dispatcher had fallen behind.
	fetching, resume := make(chan struct{}), make(chan struct{})
	fake.ControlKey(int16(kmsg.Fetch), func(kmsg.Request) (kmsg.Response, error, bool) {
		fake.DropControl()
		close(fetching)
		fake.SleepControl(func() { <-resume })
		return nil, nil, false
	})
	<-fetching
	s.produceAndTrim(4, 4)
	close(resume)
	s.waitForDeliveries(2)
	p.stopWithWarnings(1, "topic="+s.topic+" partition=0 first_offset=1 last_offset=3")
}

func testKafkaTransactions(s *kafkaFixture) {
	producer := s.connect(kgo.TransactionalID(s.topic))
	begin := func(from, to int) {
		s.must(producer.BeginTransaction())
		s.must(producer.ProduceSync(s.Context(), numberedRecords(from, to)...).FirstErr())
	}
	begin(0, 14)
	s.must(producer.EndTransaction(s.Context(), kgo.TryCommit))
	// If one of these were posted, it would come before the records that precede it by number.
	begin(100, 114)
	s.startSink()
	p := s.start("d", s.args()...)
	s.waitForNumbered(14, 0)
	s.must(producer.EndTransaction(s.Context(), kgo.TryAbort))
	begin(14, 28)
	s.must(producer.EndTransaction(s.Context(), kgo.TryCommit))
	s.waitForNumbered(28, 0)
	p.stopWithWarnings(0, "Posted 28 messages.")
}

// waitForSourceError waits until the named dispatcher reports a failure of its source that
// contains the text.
func (s *fixture) waitForSourceError(name, text string) {
	s.Helper()
	s.waitForReport(name, "failing with "+text, func(d admin.Dispatcher) bool {
		return d.SourceError != "" && strings.Contains(d.SourceError, text)
	})
}

func testKafkaRefusedSessionTimeout(s *kafkaFixture) {
	s.start("d", s.args("--takeover-after", (kafkaMinSessionTimeout/2).String())...)
	s.waitForSourceError("d", "group.min.session.timeout.ms")
}

// answerCommit returns a response to an OffsetCommit request, with one code for all partitions.
func answerCommit(r kmsg.Request, code int16) kmsg.Response {
	response := r.ResponseKind().(*kmsg.OffsetCommitResponse)
	for _, topic := range r.(*kmsg.OffsetCommitRequest).Topics {
		answer := kmsg.OffsetCommitResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, p := range topic.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func testKafkaFailedCommit(s *kafkaFixture) {
	fake := s.fakeBroker()
	var refusals atomic.Int32
	var recovered atomic.Bool
	fake.ControlKey(int16(kmsg.OffsetCommit), func(r kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		if recovered.Load() {
			return nil, nil, false
		}
		refusals.Add(1)
		return answerCommit(r, kerr.UnknownServerError.Code), nil, true
	})
	s.startSink()
	s.produce(0, 10*keys)
	p := s.start("d", s.args("--batch", "20")...)
	s.waitFor("three commits", func() bool { return refusals.Load() >= 3 })
	if posted := s.mailbox().Posted; posted > 20 {
		s.Errorf("%d messages were posted and not committed, which is more than a batch", posted)
	}
	recovered.Store(true)
	s.waitForNumbered(10*keys, 0)
	p.stop()

	// Every partition is committed, so the next dispatcher reads only what is new.
	s.produce(10*keys, 11*keys)
	p = s.start("d", s.args()...)
	s.waitForNumbered(11*keys, 0)
	p.stop("Posted 7 messages.")
}

// Before Kafka 4.2 a commit names its topic only by name, so the broker accepts an offset of
// the deleted topic for the new one.
func TestAnOldKafkaGetsNoOffsetOfADeletedTopic(t *testing.T) {
	f := newFixture(t, 1)
	s := f.kafka(f.startFakeKafka(nil, kfake.MaxVersions(kversion.V3_9_0())))
	fake := s.fakeBroker()
	// The topic is made again while the dispatcher waits for the answer to its first commit.
	var committing atomic.Bool
	resume := make(chan struct{})
	fake.ControlKey(int16(kmsg.OffsetCommit), func(r kmsg.Request) (kmsg.Response, error, bool) {
		committing.Store(true)
		fake.SleepControl(func() { <-resume })
		return answerCommit(r, 0), nil, true
	})
	produce := func(values ...string) {
		for _, value := range values {
			s.must(s.client.ProduceSync(s.Context(), kgo.StringRecord(value)).FirstErr())
		}
	}
	s.startSink()
	produce("old 0", "old 1")
	s.start("d", s.args("--batch", "1", "--format", "bytes")...)
	s.waitFor("the first commit", committing.Load)
	s.deleteTopic()
	s.createTopic()
	want := []string{"new 0", "new 1", "new 2"}
	produce(want...)
	close(resume)

	var got []string
	s.waitFor("the last record", func() bool {
		got = nil
		for _, d := range s.waitForDeliveries(0) {
			if strings.HasPrefix(d.body, "new") {
				got = append(got, d.body)
			}
		}
		return slices.Contains(got, "new 2")
	})
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
