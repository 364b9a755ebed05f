package mailbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

const app, service = 2, 1

var waiting, parked = Queue(app, service), Queue(app, Parked)

type everyone struct{}

func (everyone) HasApp(uint16) bool     { return true }
func (everyone) HasSession(uint64) bool { return true }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, options Options) *State {
	t.Helper()
	s, err := Open(dir, options)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func post(id uint32, payload string) *Post {
	return &Post{App: app, Session: 7, Slot: uint16(id % 4), MessageID: id, Message: Message{Service: service, Payload: []byte(payload)}}
}

func apply(t testing.TB, s *State, command []byte) Outcome {
	t.Helper()
	out, err := s.Apply(s.Index()+1, 0, command, everyone{})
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

func TestAResentPostGetsItsFirstVerdict(t *testing.T) {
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
		t.Errorf("the verdicts are %v and %v, and the queue has %q", before, after, got)
	}
	if s.Forget(s.Index()+1, []uint64{7}, nil); len(s.Senders) != 0 {
		t.Error("the session's posts are remembered after its end")
	}
}

// A node that flushes, crashes and replays at random, and one that is sent its
// state, must agree with one in memory and with two plain lists.
func TestTheFileNeverChangesWhatACommandDoes(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := t.TempDir()
		reference, node, other := New(), open(t, dir, Options{}), open(t, t.TempDir(), Options{})
		model := map[QueueID][]string{}
		var log [][]byte
		var flushing chan error
		for id := uint32(1); id < 400; id++ {
			from, kind := waiting, []Kind{KindLease, KindFail, KindDone, KindGiveUp, KindPark, KindRequeue, KindPurge}[random.IntN(7)]
			if kind == KindRequeue {
				from = parked
			}
			seqs, _ := contents(t, reference, from)
			var command []byte
			if len(seqs) == 0 || random.IntN(2) == 0 {
				payload := fmt.Sprint(id, strings.Repeat("x", random.IntN(9000)))
				command, model[waiting] = post(id, payload).Append(nil), append(model[waiting], payload)
			} else {
				i := random.IntN(len(seqs))
				op := Op{Kind: kind, Queue: from, Seq: seqs[i], Reason: "why"}
				if command = op.Append(nil); kind != KindLease && kind != KindFail {
					if to := waiting + parked - from; kind != KindDone && kind != KindPurge {
						model[to] = append(model[to], model[from][i])
					}
					command, model[from] = op.Append(command), slices.Delete(model[from], i, i+1)
				}
			}
			log = append(log, command)
			apply(t, reference, command)
			apply(t, node, command)

			event := random.IntN(30)
			if flushing != nil && event < 8 {
				must(t, <-flushing)
				flushing = nil
			}
			switch event {
			case 0, 1:
				flushing = make(chan error, 1)
				go func() { flushing <- node.Flush() }()
			case 2:
				must(t, node.Close())
				node = open(t, dir, Options{})
				for i, command := range log {
					_, err := node.Apply(uint64(i+1), 0, command, everyone{})
					must(t, err)
				}
			case 8:
				must(t, other.Import(bytes.NewReader(export(t, node))))
				if !bytes.Equal(export(t, other), export(t, reference)) {
					t.Fatalf("seed %d: the imported state differs at %d", seed, id)
				}
			}
			_, want := reference.Hash()
			_, got := node.Hash()
			for _, q := range []QueueID{waiting, parked} {
				if _, payloads := contents(t, node, q); got != want || !slices.Equal(payloads, model[q]) {
					t.Fatalf("seed %d: queue %x differs at %d", seed, q, id)
				}
			}
		}
		if flushing != nil {
			must(t, <-flushing)
		}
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

func TestAnExportKeepsItsIndexWhileCommandsGoOn(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	apply(t, s, post(1, "on disk").Append(nil))
	must(t, s.Flush())
	apply(t, s, post(2, "in memory").Append(nil))
	want := export(t, s)
	e, err := s.Export()
	must(t, err)
	s.Forget(s.Index()+1, nil, []uint16{app})
	apply(t, s, post(3, strings.Repeat("x", 4<<20)).Append(nil))
	must(t, s.Flush())
	if got, err := io.ReadAll(e); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the export changed: %v", err)
	}
	must(t, s.Close()) // does not wait for it
	if _, err := e.Read(make([]byte, 1)); !errors.Is(err, errExportEnded) {
		t.Errorf("after Close it gave %v", err)
	}
}

func TestADamagedStreamChangesNothing(t *testing.T) {
	source, s := New(), open(t, t.TempDir(), Options{})
	apply(t, s, post(1, "kept").Append(nil))
	apply(t, source, post(1, "one").Append(nil))
	apply(t, source, post(2, "two").Append(nil))
	stream := export(t, source)
	for i := range stream {
		changed := bytes.Clone(stream)
		changed[i] ^= 0x10
		for _, bad := range [][]byte{stream[:i], changed} {
			if err := New().Import(bytes.NewReader(bad)); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	for _, bad := range [][]byte{stream[:len(stream)-1], Mark(9)} {
		err := s.Import(bytes.NewReader(bad))
		if _, got := contents(t, s, waiting); !errors.Is(err, ErrDamaged) || !slices.Equal(got, []string{"kept"}) {
			t.Errorf("%v left %q", err, got)
		}
	}
}

func TestADamagedMessageIsNeitherDeliveredNorExported(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Options{})
	apply(t, s, post(1, "precious").Append(nil))
	must(t, errors.Join(s.Flush(), s.Close()))
	data, err := os.ReadFile(filepath.Join(dir, FileName))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, FileName), bytes.ReplaceAll(data, []byte("precious"), []byte("spurious")), 0o600))

	told := 0
	s = open(t, dir, Options{Damaged: func(error) { told++ }})
	seqs, _ := contents(t, s, waiting)
	readErr := s.Read(waiting, seqs, func(int, *Message) bool { return true })
	e, err := s.Export()
	must(t, err)
	if _, err := io.ReadAll(e); !errors.Is(err, ErrDamaged) || !errors.Is(readErr, ErrDamaged) || told != 2 {
		t.Errorf("reading gave %v and exporting %v; the node was told %d times", readErr, err, told)
	}
}

func TestAFullDiskHoldsCommandsBackAndLosesNothing(t *testing.T) {
	var full atomic.Bool
	closing, closeNow := context.WithCancel(t.Context())
	s := open(t, t.TempDir(), Options{Closing: closing, BeforeWrite: func() error {
		if full.Load() {
			return syscall.ENOSPC
		}
		return nil
	}})
	fill := func() chan error {
		full.Store(true)
		for id := range uint32(maxWeight >> 22) {
			apply(t, s, post(id, strings.Repeat("x", 4<<20)).Append(nil))
		}
		room := make(chan error, 1)
		go func() { room <- s.AwaitRoom() }()
		return room
	}
	room := fill()
	full.Store(false)
	must(t, errors.Join(<-room, s.Flush()))
	if seqs, _ := contents(t, s, waiting); len(seqs) != maxWeight>>22 {
		t.Errorf("%d messages are left", len(seqs))
	}
	room = fill()
	closeNow()
	if err := <-room; !errors.Is(err, ErrClosing) {
		t.Errorf("the wait for a full disk ended with %v", err)
	}
}

func FuzzApply(f *testing.F) {
	f.Add(Op{Kind: KindGiveUp, Queue: waiting, Seq: 1 << 16, Reason: "why"}.Append(post(1, "a").Append(Limits{Bytes: 99}.Append(nil, app))))
	f.Fuzz(func(t *testing.T, command []byte) {
		s := New()
		if _, err := s.Apply(1, 0, command, everyone{}); err != nil && s.Index() != 0 {
			t.Fatalf("a bad command changed the state: %v", err)
		}
		must(t, New().Import(bytes.NewReader(export(t, s))))
	})
}

func FuzzImport(f *testing.F) {
	s := New()
	apply(f, s, post(1, "a").Append(nil))
	f.Add(export(f, s))
	f.Fuzz(func(t *testing.T, stream []byte) {
		if err := New().Import(bytes.NewReader(stream)); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
			t.Fatal(err)
		}
	})
}
