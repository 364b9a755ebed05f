//go:build kafka && linux

package integration

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/soe-router/soe/cmd/soe/internal/dispatch"
)

// TestRealKafka runs every test on one broker, since a start takes seconds of CPU time.
func TestRealKafka(t *testing.T) {
	broker := startRealKafka(t)
	t.Run("running", func(t *testing.T) {
		run := func(name string, listener kafkaBroker, test func(*kafkaFixture)) {
			t.Run(name, func(t *testing.T) { test(newFixture(t, 1).kafka(listener)) })
		}
		for _, test := range kafkaTests {
			run(test.name, broker.plaintext, test.run)
		}
		run(kafkaLoginTest, broker.secure, testKafkaLogin)
		run("dispatchers join and leave while records flow", broker.plaintext, testKafkaRebalanceInFlow)
		run("a topic is made again while the dispatcher runs", broker.plaintext, testKafkaRecreatedWhileRunning)
		run("a topic is made again while the dispatcher is stopped", broker.plaintext, testKafkaRecreatedWhileStopped)
		run("a group that may not be read is reported", broker.plaintext, testKafkaForbiddenGroup)
		run("every compression is read, and a tombstone is invalid", broker.plaintext, testKafkaRecordFormats)
	})
	t.Run("stopped and started", func(t *testing.T) {
		testKafkaRestart(t, broker, syscall.SIGTERM, outageWithBacklog, outageWithStop, outageInFlow)
	})
	t.Run("killed and started", func(t *testing.T) {
		testKafkaRestart(t, broker, syscall.SIGKILL, outageWithBacklog, outageInFlow, outageWithLostRecords)
	})
}

// produceSteadily adds numbered messages from 0 onward, through any outage, until finish is
// called. That returns how many there are, once the broker has them all.
func (s *kafkaFixture) produceSteadily() (finish func() int) {
	producing, stop := context.WithCancel(s.Context())
	total, done := 0, make(chan struct{})
	var err error
	go func() {
		defer close(done)
		for ; producing.Err() == nil && err == nil; total += keys {
			err = s.client.ProduceSync(s.Context(), numberedRecords(total, total+keys)...).FirstErr()
			time.Sleep(20 * time.Millisecond)
		}
	}()
	return func() int {
		stop()
		select {
		case <-done:
		case <-time.After(testTimeout):
			s.Fatal("gave up waiting for the producer")
		}
		s.must(err)
		return total
	}
}

// waitForPosts waits until a dispatcher that serves metrics has posted more messages.
func (p *process) waitForPosts() {
	p.s.Helper()
	before := p.metrics()["posted_total"]
	p.s.waitFor("more posts", func() bool { return p.metrics()["posted_total"] > before })
}

func testKafkaRebalanceInFlow(s *kafkaFixture) {
	args := s.args("--takeover-after", "6s", "--metrics-listen", "127.0.0.1:0")
	s.startSink()
	finish := s.produceSteadily()
	older := s.start("d0", args...)
	older.waitForPosts()
	for i := range 2 {
		newer := s.start(fmt.Sprint("d", i+1), args...)
		newer.waitForPosts()
		older.waitForPosts()
		older.stop("gave partitions up")
		older = newer
	}
	s.waitForNumbered(finish(), 0)
	older.stop()
}

// recreatedSizes are how many records a topic gets each time that it is made. So in every
// partition, the second ends before the group's old offset and the third after it.
var recreatedSizes = []int{3 * keys, keys, 5 * keys}

// checkRecreatedIDs checks that the last message came from the topic with the given ID, and
// that no two messages have the same ID.
func (s *kafkaFixture) checkRecreatedIDs(total int, topicID string) {
	if id := s.waitForDeliveries(total)[total-1].headers[dispatch.IDHeader]; !strings.HasPrefix(id, s.topic+"@"+topicID+"/") {
		s.Errorf("a record of the topic %s has the ID %s", topicID, id)
	}
	s.checkUniqueIDs()
}

func testKafkaRecreatedWhileRunning(s *kafkaFixture) {
	s.startSink()
	p := s.start("d", s.args()...)
	total := recreatedSizes[0]
	s.produce(0, total)
	s.waitForNumbered(total, 0)
	for _, size := range recreatedSizes[1:] {
		s.deleteTopic()
		topicID := s.createTopic()
		s.produce(total, total+size)
		total += size
		s.waitForNumbered(total, 0)
		s.checkRecreatedIDs(total, topicID)
	}
	p.stop("deleted and made again")
}

func testKafkaRecreatedWhileStopped(s *kafkaFixture) {
	s.startSink()
	total, topicID := 0, ""
	for i, size := range recreatedSizes {
		if i > 0 {
			s.deleteTopic()
			topicID = s.createTopic()
		}
		s.produce(total, total+size)
		total += size
		p := s.start("d", s.args()...)
		s.waitForNumbered(total, 0)
		p.stop()
	}
	s.checkRecreatedIDs(total, topicID)
}

func testKafkaForbiddenGroup(s *kafkaFixture) {
	request := kmsg.NewPtrCreateACLsRequest()
	request.Creations = []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeGroup, ResourceName: s.topic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:*", Host: "*", Operation: kmsg.ACLOperationAll, PermissionType: kmsg.ACLPermissionTypeDeny,
	}}
	response, err := request.RequestWith(s.Context(), s.client)
	s.must(err)
	s.mustSucceed(response.Results[0].ErrorCode)
	s.start("d", s.args()...)
	s.waitForSourceError("d", "GROUP_AUTHORIZATION_FAILED")
}

func testKafkaRecordFormats(s *kafkaFixture) {
	s.startSink()
	s.must(s.client.ProduceSync(s.Context(), &kgo.Record{Key: []byte("deleted")}).FirstErr())
	// A batch is compressed only if that makes it smaller, so each has many records.
	const size = 10 * keys
	codecs := []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, codec := range codecs {
		producer := s.connect(kgo.ProducerBatchCompression(codec))
		s.must(producer.ProduceSync(s.Context(), numberedRecords(i*size, (i+1)*size)...).FirstErr())
	}
	p := s.start("d", s.args()...)
	s.waitForNumbered(len(codecs)*size, 0)
	p.stop()
	contains(s.T, strings.Join(s.invalidLines(), ""), s.topic+"/0/0", `"key":"deleted"`)
}

// restartBatch is the --batch of the dispatchers whose broker is restarted.
const restartBatch = 20

// An outageTest prepares a dispatcher for an outage of its broker. It returns what to do while
// the broker is down, and what to check once it is back.
type outageTest func(*kafkaFixture, *kafkaProcess) (during, after func())

// testKafkaRestart runs the tests side by side through one restart of the broker.
func testKafkaRestart(t *testing.T, broker *kafkaProcess, signal syscall.Signal, tests ...outageTest) {
	during, after := make([]func(), len(tests)), make([]func(), len(tests))
	for i, test := range tests {
		during[i], after[i] = test(startFixture(t, 1).kafka(broker.plaintext), broker)
	}
	broker.stop(t, signal)
	for _, step := range during {
		step()
	}
	broker.start(t)
	for _, step := range after {
		step()
	}
}

// outageInFlow has records produced and read until the broker goes, and as soon as it is back.
func outageInFlow(s *kafkaFixture, _ *kafkaProcess) (during, after func()) {
	s.startSink()
	finish := s.produceSteadily()
	p := s.start("flowing", s.args("--batch", fmt.Sprint(restartBatch))...)
	s.waitForDeliveries(keys)
	return func() { s.waitForSourceError("flowing", "") }, func() {
		total := finish()
		s.produce(total, total+keys)
		s.waitForNumbered(total+keys, restartBatch)
		p.stop()
	}
}

// outageWithBacklog opens a full mailbox during the outage, so its dispatcher posts what it
// cannot commit. It has fetched far more than the one batch that may repeat.
func outageWithBacklog(s *kafkaFixture, _ *kafkaProcess) (during, after func()) {
	const total, room = 10 * restartBatch, restartBatch + restartBatch/2
	s.produce(0, total)
	s.limitMailbox(room)
	p := s.start("paused", s.args("--batch", fmt.Sprint(restartBatch))...)
	s.waitForReport("paused", "paused", paused)
	during = func() {
		s.limitMailbox(1e6)
		s.startSink()
	}
	return during, func() {
		s.waitForNumbered(total, restartBatch)
		p.stop()
	}
}

// outageWithStop stops a dispatcher while the broker is down, and starts another afterwards.
func outageWithStop(s *kafkaFixture, _ *kafkaProcess) (during, after func()) {
	s.startSink()
	s.produce(0, keys)
	args := s.args("--takeover-after", "2s")
	p := s.start("stopped", args...)
	s.waitForNumbered(keys, 0)
	return func() { p.stop() }, func() {
		s.produce(keys, 2*keys)
		next := s.start("next", args...)
		s.waitForNumbered(2*keys, keys)
		next.stop()
	}
}

// outageWithLostRecords empties the topic's files, as a power cut does to those that were not
// synced. Kafka then gives offsets that the group has passed to other records. It may skip
// the rest of the test, so it must come last.
func outageWithLostRecords(s *kafkaFixture, broker *kafkaProcess) (during, after func()) {
	s.startSink()
	s.produce(0, 2*keys)
	p := s.start("before", s.args()...)
	s.waitForNumbered(2*keys, 0)
	p.stop()
	during = func() {
		for partition := range kafkaPartitions {
			s.must(os.Truncate(broker.firstSegment(s.topic, partition), 0))
		}
	}
	return during, func() {
		s.client = s.connect() // The old producer's sequence numbers are lost too.
		s.produce(2*keys, 6*keys)
		if s.describeTopic().Partitions[0].LeaderEpoch == 0 {
			s.Skip("the broker kept its leader epoch, as Kafka 3.9 does, so no client can see the loss")
		}
		p := s.start("after", s.args()...)
		s.waitForNumbered(6*keys, 0)
		p.stop("Kafka has lost records")
	}
}
