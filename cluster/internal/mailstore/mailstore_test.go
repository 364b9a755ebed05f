package mailstore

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

	"github.com/soe-router/soe/fsm/mailbox"
)

const app, service = 2, 1

// maxUnwrittenBytes is the amount of unwritten changes at which commands wait.
const maxUnwrittenBytes = 32 << 20

var waiting, parked = mailbox.Queue(app, service), mailbox.Queue(app, mailbox.Parked)

// openRegistry knows every app and session.
type openRegistry struct{}

func (openRegistry) IsRetired(mailbox.QueueID) bool { return false }
func (openRegistry) HasApp(uint16) bool             { return true }
func (openRegistry) AppName(uint16) string          { return "till" }
func (openRegistry) HasSession(uint64) bool         { return true }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, options Options) *mailbox.State {
	t.Helper()
	s, err := Open(dir, options)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func post(id uint32, payload string) *mailbox.Post {
	return &mailbox.Post{App: app, Session: 7, Slot: uint16(id % 4), MessageID: id, Message: mailbox.Message{Service: service, Payload: []byte(payload)}}
}

func apply(t testing.TB, s *mailbox.State, command []byte) mailbox.Outcome {
	t.Helper()
	out, err := s.Apply(s.Index()+1, 0, command, openRegistry{})
	must(t, err)
	return out
}

func contents(t testing.TB, s *mailbox.State, id mailbox.QueueID) (seqs []uint64, payloads []string) {
	t.Helper()
	_, _, err := s.Scan(id, 0, func(seq uint64, m *mailbox.Message) bool {
		seqs, payloads = append(seqs, seq), append(payloads, string(m.Payload))
		return true
	})
	must(t, err)
	return seqs, payloads
}

func export(t testing.TB, s *mailbox.State) []byte {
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

// A node that flushes, crashes and replays at random, and one that is sent its
// state, must agree with one in memory and with two plain lists.
func TestTheFileNeverChangesWhatACommandDoes(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		dir := t.TempDir()
		reference, node, other := mailbox.New(), open(t, dir, Options{}), open(t, t.TempDir(), Options{})
		model := map[mailbox.QueueID][]string{}
		var log [][]byte
		var flushing chan error
		for id := uint32(1); id < 400; id++ {
			from, kind := waiting, []mailbox.Kind{mailbox.KindLease, mailbox.KindFail, mailbox.KindDone, mailbox.KindGiveUp, mailbox.KindPark, mailbox.KindRequeue, mailbox.KindPurge}[random.IntN(7)]
			if kind == mailbox.KindRequeue {
				from = parked
			}
			seqs, _ := contents(t, reference, from)
			var command []byte
			if len(seqs) == 0 || random.IntN(2) == 0 {
				payload := fmt.Sprint(id, strings.Repeat("x", random.IntN(9000)))
				command, model[waiting] = post(id, payload).Append(nil), append(model[waiting], payload)
			} else {
				i := random.IntN(len(seqs))
				op := mailbox.Op{Kind: kind, Queue: from, Seq: seqs[i], Reason: "why"}
				command = op.Append(nil)
				if kind != mailbox.KindLease && kind != mailbox.KindFail {
					if to := waiting + parked - from; kind != mailbox.KindDone && kind != mailbox.KindPurge {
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
					_, err := node.Apply(uint64(i+1), 0, command, openRegistry{})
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
			for _, q := range []mailbox.QueueID{waiting, parked} {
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

func TestAnExportKeepsItsIndexWhileCommandsGoOn(t *testing.T) {
	s := open(t, t.TempDir(), Options{})
	apply(t, s, post(1, "on disk").Append(nil))
	must(t, s.Flush())
	apply(t, s, post(2, "in memory").Append(nil))
	want := export(t, s)
	e, err := s.Export()
	must(t, err)
	s.Forget(s.Index()+1, nil, []uint16{app}, nil)
	apply(t, s, post(3, strings.Repeat("x", 4<<20)).Append(nil))
	must(t, s.Flush())
	if got, err := io.ReadAll(e); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the export changed: %v", err)
	}
	must(t, s.Close()) // it does not wait for the export
	if _, err := e.Read(make([]byte, 1)); err == nil || err.Error() != "the mailboxes were closed or replaced" {
		t.Errorf("after Close it gave %v", err)
	}
}

func TestADamagedStreamChangesNothing(t *testing.T) {
	source, s := mailbox.New(), open(t, t.TempDir(), Options{})
	apply(t, s, post(1, "kept").Append(nil))
	apply(t, source, post(1, "one").Append(nil))
	apply(t, source, post(2, "two").Append(nil))
	stream := export(t, source)
	for i := range stream {
		changed := bytes.Clone(stream)
		changed[i] ^= 0x10
		for _, bad := range [][]byte{stream[:i], changed} {
			if err := mailbox.New().Import(bytes.NewReader(bad)); !errors.Is(err, mailbox.ErrDamaged) && !errors.Is(err, mailbox.ErrNewerFormat) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	for _, bad := range [][]byte{stream[:len(stream)-1], mailbox.Mark(9)} {
		err := s.Import(bytes.NewReader(bad))
		if _, got := contents(t, s, waiting); !errors.Is(err, mailbox.ErrDamaged) || !slices.Equal(got, []string{"kept"}) {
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
	readErr := s.Read(waiting, seqs, func(int, *mailbox.Message) bool { return true })
	e, err := s.Export()
	must(t, err)
	if _, err := io.ReadAll(e); !errors.Is(err, mailbox.ErrDamaged) || !errors.Is(readErr, mailbox.ErrDamaged) || told != 2 {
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
		for id := range uint32(maxUnwrittenBytes >> 22) {
			apply(t, s, post(id, strings.Repeat("x", 4<<20)).Append(nil))
		}
		room := make(chan error, 1)
		go func() { room <- s.AwaitRoom() }()
		return room
	}
	room := fill()
	full.Store(false)
	must(t, errors.Join(<-room, s.Flush()))
	if seqs, _ := contents(t, s, waiting); len(seqs) != maxUnwrittenBytes>>22 {
		t.Errorf("%d messages are left", len(seqs))
	}
	room = fill()
	closeNow()
	if err := <-room; !errors.Is(err, mailbox.ErrClosing) {
		t.Errorf("the wait for a full disk ended with %v", err)
	}
}
