package mailbox

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"testing"
)

const app, service = 2, 1

var waiting = Queue(app, service)

// openRegistry knows every app and session.
type openRegistry struct{}

func (openRegistry) IsRetired(QueueID) bool { return false }
func (openRegistry) HasApp(uint16) bool     { return true }
func (openRegistry) AppName(uint16) string  { return "till" }
func (openRegistry) HasSession(uint64) bool { return true }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func post(id uint32, payload string) *Post {
	return &Post{App: app, Session: 7, Slot: uint16(id % 4), MessageID: id, Message: Message{Service: service, Payload: []byte(payload)}}
}

func apply(t testing.TB, s *State, command []byte) Outcome {
	t.Helper()
	out, err := s.Apply(s.Index()+1, 0, command, openRegistry{})
	must(t, err)
	return out
}

func contents(t testing.TB, s *State, id QueueID) (seqs []uint64, payloads []string) {
	t.Helper()
	_, _, err := s.Scan(id, 0, func(seq uint64, m *Message) bool {
		seqs, payloads = append(seqs, seq), append(payloads, string(m.Payload))
		return true
	})
	must(t, err)
	return seqs, payloads
}

func export(t testing.TB, s *State) []byte {
	t.Helper()
	e, err := s.Export()
	must(t, err)
	defer e.Close()
	data, err := io.ReadAll(e)
	must(t, err)
	if int64(len(data)) != e.Size {
		t.Fatalf("the export has %d bytes and promised %d", len(data), e.Size)
	}
	return data
}

func TestAResentPostGetsItsFirstStatus(t *testing.T) {
	s := New()
	apply(t, s, Limits{Messages: 1}.Append(nil, app))
	first, second, third := post(1, "a"), post(2, "b"), post(3, "c")
	second.Chained, third.Chained = true, true
	before := apply(t, s, second.Append(first.Append(nil))).Posts

	// Room appears during the failover that makes the caller resend.
	apply(t, s, Limits{Messages: 9}.Append(nil, app))
	first.Retry, second.Retry, third.Retry = true, true, true
	after := apply(t, s, post(4, "b again").Append(third.Append(second.Append(first.Append(nil))))).Posts
	if _, got := contents(t, s, waiting); !slices.Equal(slices.Concat(before, after), []PostStatus{Stored, Full, Stored, Full, Full, Stored}) ||
		!slices.Equal(got, []string{"a", "b again"}) {
		t.Errorf("the statuses are %v and %v, and the queue has %q", before, after, got)
	}
	s.Forget(s.Index()+1, []uint64{7}, nil, nil)
	if len(s.tables.Senders) != 0 {
		t.Error("the session's posts are remembered after its end")
	}
}

func TestTheHashCoversPayloads(t *testing.T) {
	a, b := New(), New()
	apply(t, a, post(1, "a").Append(nil))
	apply(t, b, post(1, "b").Append(nil))
	_, x := a.Hash()
	if _, y := b.Hash(); x == y {
		t.Error("different messages have one hash")
	}
}

func FuzzApply(f *testing.F) {
	f.Add(Op{Kind: KindGiveUp, Queue: waiting, Seq: 1 << 16, Reason: "why"}.Append(post(1, "a").Append(Limits{Bytes: 99}.Append(nil, app))))
	named := post(1, "a")
	named.Endpoint, named.Fallback, named.FallbackAfter = []byte("ada"), Queue(app+1, service), 100
	for _, kind := range []Kind{KindFail, KindRelease, KindFallBack} {
		f.Add(Op{Kind: kind, Queue: waiting.Shared(), Seq: 1 << 16}.Append(named.Append(Limits{Age: 1}.AppendEndpoint(nil, app, "ada", true))))
	}
	f.Fuzz(func(t *testing.T, command []byte) {
		s := New()
		if _, err := s.Apply(1, 0, command, openRegistry{}); err != nil && s.Index() != 0 {
			t.Fatalf("a bad command changed the state: %v", err)
		}
		must(t, New().Import(bytes.NewReader(export(t, s))))
	})
}

func FuzzImport(f *testing.F) {
	s := New()
	named := post(2, "b")
	named.Endpoint = []byte("ada")
	apply(f, s, named.Append(post(1, "a").Append(nil)))
	f.Add(export(f, s))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if err := New().Import(bytes.NewReader(stream)); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
			t.Fatal(err)
		}
	})
}

func TestTheTotalFollowsTheMessagesAndSurvivesAnExport(t *testing.T) {
	s, first := New(), post(1, "a")
	one := int64(first.Size() + MessageOverhead)
	statuses := apply(t, s, post(2, "b").Append(first.Append(AppendTotalLimit(nil, one)))).Posts
	copied := New()
	must(t, copied.Import(bytes.NewReader(export(t, s))))
	if total, limit := copied.Total(); total != one || limit != one || !slices.Equal(statuses, []PostStatus{Stored, Full}) {
		t.Errorf("the statuses are %v, and the copy has %d of %d bytes", statuses, total, limit)
	}
	seqs, _ := contents(t, s, waiting)
	apply(t, s, Op{Kind: KindDone, Queue: waiting, Seq: seqs[0]}.Append(nil))
	if total, _ := s.Total(); total != 0 {
		t.Errorf("the empty mailboxes count %d bytes", total)
	}
}

func TestOnlySoManyEndpointsHaveLimitsOfTheirOwn(t *testing.T) {
	s := New()
	var command []byte
	for i := range MaxEndpointLimits + 1 {
		command = Limits{Messages: 5}.AppendEndpoint(command, app, strconv.Itoa(i), false)
	}
	apply(t, s, Limits{Age: 7}.AppendEndpoint(Limits{Backoff: 9}.Append(command, app), app, "0", false))
	want := Limits{Messages: 5, Bytes: 64 << 20, Age: 7, Timeout: defaultLimits.Timeout, Backoff: 9}
	if first, last := s.EndpointLimits(app, "0"), s.EndpointLimits(app, strconv.Itoa(MaxEndpointLimits)); first != want || last.Messages != 50_000 {
		t.Errorf("the first has the limits %+v, and the one too many %+v", first, last)
	}
}

func TestTheHashCoversSendersHoweverTheyCameToBe(t *testing.T) {
	hashAfter := func(lastID uint32) [32]byte {
		s := New()
		command := Limits{Messages: 2}.Append(AppendTotalLimit(nil, 1<<20), app)
		for session, id := range []uint32{1, 2, 6, 3, 7, lastID} {
			p := post(id, "a")
			p.Session = uint64(session / 2)
			command = p.Append(command)
		}
		apply(t, s, command)
		s.Forget(s.Index()+1, []uint64{1}, nil, nil)
		imported := New()
		must(t, imported.Import(bytes.NewReader(export(t, s))))
		_, hash := s.Hash()
		if _, other := imported.Hash(); other != hash {
			t.Error("an import changes the hash")
		}
		return hash
	}
	if hashAfter(11) == hashAfter(15) {
		t.Error("the hash misses a sender's MessageId")
	}
}

func TestEndpointsThatHaveLeftKeepOnlySoManyLeases(t *testing.T) {
	s, shared := New(), waiting.Shared()
	var command []byte
	for i := range maxReleased + 10 {
		p := post(uint32(i), "")
		p.Endpoint = []byte(strconv.Itoa(i))
		command = p.Append(command)
	}
	apply(t, s, command)
	seqs, _ := contents(t, s, shared)
	applyToAll := func(kinds ...Kind) *endpointTables {
		var command []byte
		for _, seq := range seqs {
			for _, kind := range kinds {
				command = Op{Kind: kind, Queue: shared, Seq: seq}.Append(command)
			}
		}
		apply(t, s, command)
		return s.tables.Boxes[app].Endpoints
	}
	if e := applyToAll(KindFail, KindRelease); len(e.Leases) != maxReleased {
		t.Errorf("%d endpoints have leases", len(e.Leases))
	}
	if e := applyToAll(KindLease, KindRelease, KindPurge); len(e.Leases) != 0 || e.Released != 0 {
		t.Errorf("%d endpoints have leases, and %d are counted", len(e.Leases), e.Released)
	}
}

// Each iteration posts, and then hashes the tables as a status does or freezes them as a flush does.
func BenchmarkTablesWithManySenders(b *testing.B) {
	s := New()
	apply(b, s, AppendTotalLimit(nil, 1<<40))
	p := post(4, "")
	for p.Session = range uint64(45_000) {
		apply(b, s, p.Append(nil))
	}
	for name, use := range map[string]func(){"hash": func() { s.Hash() }, "freeze": func() { s.tables.freeze() }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				apply(b, s, p.Append(nil))
				use()
			}
		})
	}
}
