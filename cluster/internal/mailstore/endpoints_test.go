package mailstore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/soe-router/soe/fsm/mailbox"
)

// Some of these names start with others, which the index must keep apart.
var endpointNames = []string{"!", "a", "a!", "ab", strings.Repeat("~", 254)}

const pushApp, pushRoom = 3, 12

var shared, push = mailbox.Queue(app, mailbox.Endpoints), mailbox.Queue(pushApp, 1)

func postTo(endpoint string, id uint32, payload string) *mailbox.Post {
	p := post(id, payload)
	p.Endpoint = []byte(endpoint)
	return p
}

// A modelMessage is a message for an endpoint, as the model knows it.
type modelMessage struct {
	endpoint, payload string
	service           int16
	parked            bool
	since, after      int64 // after is 0 without a fallback
	leased            bool
	failures          uint8
}

func (m *modelMessage) queue() mailbox.QueueID {
	if m.parked {
		return parked
	}
	return mailbox.Queue(app, m.service)
}

// An endpointModel is the mailboxes as plain lists.
type endpointModel struct {
	messages []*modelMessage  // in the order in which they joined their queues
	limits   map[string]int64 // of messages, with the default under ""
	pushed   []string         // what the fallback has: "ADDRESS PAYLOAD"
}

func (m *endpointModel) where(match func(*modelMessage) bool) []*modelMessage {
	return slices.DeleteFunc(slices.Clone(m.messages), func(x *modelMessage) bool { return !match(x) })
}

// step changes the model at random, and returns the command that does the same. It
// finds the numbers of messages in s.
func (m *endpointModel) step(t *testing.T, random *rand.Rand, s *mailbox.State, id uint32) []byte {
	now, name := int64(id), endpointNames[random.IntN(len(endpointNames))]
	switch choice := random.IntN(20); {
	case choice == 0:
		name = []string{"", name}[random.IntN(2)]
		m.limits[name] = int64(random.IntN(12))
		return mailbox.Limits{Messages: m.limits[name]}.AppendEndpoint(nil, app, name, true)
	case choice < 9 || len(m.messages) == 0:
		x := &modelMessage{endpoint: name, payload: fmt.Sprint(id), service: int16(1 + random.IntN(2)), since: now}
		p := postTo(name, id, x.payload)
		p.Service, p.FromEndpoint = x.service, []byte("poster"+x.payload) // so that none is over its share
		if random.IntN(2) == 0 {
			x.after = int64(1 + random.IntN(40))
			p.Fallback, p.FallbackAfter = push, uint32(x.after)
		}
		if int64(len(m.where(func(o *modelMessage) bool { return o.endpoint == name }))) < cmp.Or(m.limits[name], m.limits[""], 50_000) {
			m.messages = append(m.messages, x)
		}
		command := p.Append(nil)
		p.Retry = true
		return p.Append(command)
	}

	i := random.IntN(len(m.messages))
	x := m.messages[i]
	op := mailbox.Op{Queue: x.queue().Shared()}
	seqs, payloads := contents(t, s, op.Queue)
	op.Seq = seqs[slices.Index(payloads, x.payload)]
	kinds := []mailbox.Kind{mailbox.KindLease, mailbox.KindFail, mailbox.KindRelease, mailbox.KindDone, mailbox.KindPark, mailbox.KindFallBack}
	if x.parked {
		kinds = []mailbox.Kind{mailbox.KindRequeue, mailbox.KindPurge}
	}
	op.Kind = kinds[random.IntN(len(kinds))]
	switch op.Kind {
	case mailbox.KindFail:
		x.failures++
		fallthrough
	case mailbox.KindLease, mailbox.KindRelease:
		x.leased = op.Kind != mailbox.KindRelease
		return op.Append(nil)
	}
	m.messages = slices.Delete(m.messages, i, i+1)
	switch {
	case op.Kind == mailbox.KindFallBack && x.after > 0 && len(m.pushed) < pushRoom:
		m.pushed = append(m.pushed, x.endpoint+"@till "+x.payload)
	case op.Kind != mailbox.KindDone && op.Kind != mailbox.KindPurge:
		x.parked, x.since, x.leased, x.failures = !x.parked, now, false, 0
		m.messages = append(m.messages, x)
	}
	return op.Append(op.Append(nil)) // the second finds nothing
}

// check compares all that s says of endpoints with the model.
func (m *endpointModel) check(s *mailbox.State) error {
	var errs []error
	same := func(what string, got, want any) {
		if fmt.Sprint(got) != fmt.Sprint(want) {
			errs = append(errs, fmt.Errorf("%.40s: got %v, want %v", what, got, want))
		}
	}
	var withMessages []string
	var bytes int64
	for _, name := range endpointNames {
		leases, counts, ownBytes := s.EndpointLeases(app, name), map[mailbox.QueueID]int64{}, int64(0)
		for _, id := range []mailbox.QueueID{parked, mailbox.Queue(app, 1), mailbox.Queue(app, 2)} {
			var got, want []string
			for _, x := range m.where(func(x *modelMessage) bool { return x.endpoint == name && x.queue() == id }) {
				want = append(want, fmt.Sprint(x.payload, " poster", x.payload, " ", x.leased, x.failures))
				counts[id]++
			}
			for from, more := uint64(0), true; more; { // two at a time, to try the cursor
				var err error
				from, more, err = s.ScanEndpoint(id, name, from, func(seq uint64, x *mailbox.Message) bool {
					lease, found := leases[seq]
					got = append(got, fmt.Sprintf("%s %s %v %d", x.Payload, x.FromEndpoint, found && !lease.Released, lease.Failures))
					ownBytes += int64(x.Size())
					return len(got)%2 != 0
				})
				errs = append(errs, err)
			}
			same("the queue of "+name, got, want)
		}
		summary, err := s.DescribeEndpoint(app, name)
		errs = append(errs, err)
		described := map[mailbox.QueueID]int64{}
		for _, q := range summary.Queues {
			described[q.ID] = q.Count
		}
		same("the summary of "+name, []any{described, summary.Parked, summary.Bytes}, []any{counts, counts[parked], ownBytes})
		same("the leases of "+name, len(leases), len(m.where(func(x *modelMessage) bool { return x.endpoint == name && (x.leased || x.failures > 0) })))
		bytes += ownBytes
		if len(counts) > 0 {
			withMessages = append(withMessages, name)
		}
	}

	listed, err := s.EndpointsWithMessages(app, "", 2)
	if len(listed) == 2 && err == nil {
		var rest []string
		rest, err = s.EndpointsWithMessages(app, listed[1], 10)
		listed = append(listed, rest...)
	}
	same("the names", listed, withMessages)
	box, waiting := s.Describe(app), m.where(func(x *modelMessage) bool { return !x.parked })
	same("the totals", []any{box.Endpoints, box.EndpointWaiting(), box.EndpointParked, box.EndpointBytes, box.FellBack},
		[]any{len(withMessages), len(waiting), len(m.messages) - len(waiting), bytes, len(m.pushed)})

	var due, wantDue, pushed []string
	slices.SortStableFunc(waiting, func(a, b *modelMessage) int { return cmp.Compare(a.since+a.after, b.since+b.after) })
	for _, x := range waiting {
		if x.after > 0 {
			wantDue = append(wantDue, x.payload)
		}
	}
	errs = append(errs, err, s.ScanFallbacks(app, 0, 0, func(_ uint64, x *mailbox.Message) bool {
		due = append(due, string(x.Payload))
		return true
	}))
	same("the fallbacks", due, wantDue)
	_, _, err = s.Scan(push, 0, func(_ uint64, x *mailbox.Message) bool {
		pushed = append(pushed, fmt.Sprintf("%s%s %s", x.Endpoint, x.For, x.Payload))
		return true
	})
	same("what fell back", pushed, m.pushed)
	inUse, usedErr := s.ServicesWithMessages(pushApp)
	same("the fallback is in use", inUse[1], len(wantDue)+len(pushed) > 0)
	return errors.Join(append(errs, err, usedErr)...)
}

// A node that flushes, fails to, crashes and replays at random, and one that builds its
// index from that node's export, must agree with one in memory and with plain lists.
func TestTheQueuesOfEndpointsFollowAModel(t *testing.T) {
	for seed := range uint64(3) {
		random, dir := rand.New(rand.NewPCG(seed, 1)), t.TempDir()
		// A write first has the test's next command applied, as can happen in the background.
		var duringWrite atomic.Pointer[func() error]
		options := Options{BeforeWrite: func() error { return (*duringWrite.Load())() }}
		reference, node, other := mailbox.New(), open(t, dir, options), open(t, t.TempDir(), Options{})
		model := &endpointModel{limits: map[string]int64{}}
		var log [][]byte
		replay := func(s *mailbox.State) {
			for i := int(s.Index()); i < len(log); i++ {
				_, err := s.Apply(uint64(i+1), int64(i), log[i], openRegistry{})
				must(t, err)
			}
		}
		step := func() {
			log = append(log, model.step(t, random, reference, uint32(len(log))))
			replay(reference)
			replay(node)
		}
		log = append(log, mailbox.Limits{Messages: pushRoom}.Append(nil, pushApp))
		for len(log) < 350 {
			step()
			switch event := random.IntN(40); event {
			case 0, 1, 2, 3:
				failure := []error{syscall.ENOSPC, nil, nil, nil}[event]
				duringWrite.Store(new(func() error { step(); step(); return failure }))
				if err := node.Flush(); !errors.Is(err, failure) {
					t.Fatal(err)
				}
			case 4:
				must(t, node.Close())
				node = open(t, dir, options)
				replay(node)
			case 5:
				must(t, other.Import(bytes.NewReader(export(t, node))))
				if err := model.check(other); err != nil {
					t.Fatalf("seed %d, after an import at %d: %v", seed, len(log), err)
				}
			}
			_, want := reference.Hash()
			if _, got := node.Hash(); got != want {
				t.Fatalf("seed %d: the hash differs at %d", seed, len(log))
			}
			if err := model.check(node); err != nil {
				t.Fatalf("seed %d, at %d: %v", seed, len(log), err)
			}
		}
		must(t, model.check(reference))
	}
}

// fillEndpoints posts so many messages, to the endpoints that name gives, as a node would apply them.
func fillEndpoints(t testing.TB, s *mailbox.State, n int, name func(i int) string) {
	var command []byte
	for i := range n {
		p := postTo(name(i), uint32(i), strings.Repeat("x", 100))
		p.Fallback, p.FallbackAfter = push, uint32(i)
		command = p.Append(command)
		if i%256 == 255 || i == n-1 {
			must(t, s.AwaitRoom())
			apply(t, s, command)
			command = command[:0]
		}
	}
}

// The import is written in several steps, and each must add to the counts of the last.
func TestALongBacklogIsKnownWithoutASearchAndSurvivesAnImport(t *testing.T) {
	source, s := mailbox.New(), open(t, t.TempDir(), Options{})
	fillEndpoints(t, source, 2*mailbox.LongBacklog-1, func(i int) string { return endpointNames[i%2] })
	must(t, s.Import(bytes.NewReader(export(t, source))))
	if backlog, _ := s.DescribeEndpoint(app, "a"); backlog.Messages != mailbox.LongBacklog-1 || !maps.Equal(s.LongBacklogs(app), map[string]int64{"!": mailbox.LongBacklog}) {
		t.Errorf("%d wait for the shorter one, and the long ones are %v", backlog.Messages, s.LongBacklogs(app))
	}
	apply(t, s, mailbox.Op{Kind: mailbox.KindPark, Queue: shared, Seq: 1 << 16}.Append(nil))
	if long := s.LongBacklogs(app); len(long) != 0 {
		t.Errorf("with one message parked, the long ones are %v", long)
	}
}

func TestARemovedAppTakesItsEndpointsMessagesWithIt(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	apply(t, s, postTo("ada", 1, "old").Append(nil))
	must(t, s.Flush())
	s.Forget(s.Index()+1, nil, []uint16{app}, nil)
	apply(t, s, postTo("bob", 2, "new").Append(nil))
	must(t, s.Flush())
	if names, err := s.EndpointsWithMessages(app, "", 9); !slices.Equal(names, []string{"bob"}) {
		t.Errorf("the app that has its id has the endpoints %q: %v", names, err)
	}
	must(t, s.Close())
	db, err := openDB(filepath.Join(dir, FileName))
	must(t, err)
	defer db.Close()
	tx, err := db.Begin(false)
	must(t, err)
	defer (&transaction{tx: tx}).Close()
	buckets, c := 0, tx.Cursor()
	for name, _ := c.First(); name != nil; name, _ = c.Next() {
		buckets++
	}
	if buckets != 3 {
		t.Errorf("the file has %d buckets for the tables, one queue and one index", buckets)
	}
}

func TestADamagedIndexIsNoticed(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	apply(t, s, postTo("ada", 1, "x").Append(nil))
	must(t, errors.Join(s.Flush(), s.Close()))
	data, err := os.ReadFile(filepath.Join(dir, FileName))
	must(t, err)
	data = bytes.ReplaceAll(data, []byte("ada\x00\x00\x01"), []byte("adb\x00\x00\x01")) // the key of the message
	data[bytes.Index(data, []byte("ada\x00"))+8]++                                      // the bytes of the backlog
	must(t, os.WriteFile(filepath.Join(dir, FileName), data, 0o600))

	s = open(t, dir, Options{})
	_, _, scanErr := s.ScanEndpoint(waiting, "adb", 0, func(uint64, *mailbox.Message) bool { return true })
	_, postErr := s.Apply(s.Index()+1, 0, postTo("ada", 2, "y").Append(nil), openRegistry{})
	if !errors.Is(scanErr, mailbox.ErrDamaged) || !errors.Is(postErr, mailbox.ErrDamaged) {
		t.Errorf("a scan gave %v, and a post %v", scanErr, postErr)
	}
}

// Each iteration posts to 500,000 endpoints, in an order that has nothing to do with their names.
func BenchmarkPostToManyEndpoints(b *testing.B) {
	const endpoints = 500_000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	dir, before := b.TempDir(), heap()
	s := open(b, dir, Options{})
	for b.Loop() {
		fillEndpoints(b, s, endpoints, func(i int) string { return fmt.Sprintf("user-%08x", uint32(i)*0x9e3779b1) })
		must(b, s.Flush())
	}
	info, err := os.Stat(filepath.Join(dir, FileName))
	must(b, err)
	b.ReportMetric(float64(s.Messages())/b.Elapsed().Seconds(), "posts/s")
	b.ReportMetric(float64(info.Size())/float64(s.Messages()), "disk-B/post")
	b.ReportMetric((heap()-before)/1024, "heap-KiB")
}
