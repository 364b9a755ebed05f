package mailstore

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/soe-router/soe/fsm/mailbox"
)

// A keyedMessage is a message in a mailbox that holds keys, as the model knows it.
type keyedMessage struct {
	id            uint64
	endpoint, key string
	parked        bool
}

// A holdModel has the messages in the order posted, which a retry must not change.
type holdModel struct {
	messages []*keyedMessage
	posted   uint64
}

func (x *keyedMessage) queue() mailbox.QueueID {
	switch {
	case x.parked:
		return parked
	case x.endpoint != "":
		return shared
	}
	return waiting
}

// step changes the model at random, and returns the command that does the same.
func (m *holdModel) step(t *testing.T, random *rand.Rand, s *mailbox.State) []byte {
	if len(m.messages) == 0 || len(m.messages) < 12 && random.IntN(4) == 0 {
		m.posted++
		x := &keyedMessage{id: m.posted, endpoint: []string{"", "a"}[random.IntN(2)], key: []string{"k", "k\x00", "kk"}[random.IntN(3)]}
		m.messages = append(m.messages, x)
		p := postTo(x.endpoint, uint32(x.id), fmt.Sprint(x.id))
		p.Key = []byte(x.key)
		return p.Append(nil)
	}
	i := random.IntN(len(m.messages))
	x := m.messages[i]
	seqs, payloads := contents(t, s, x.queue())
	op := mailbox.Op{Kind: mailbox.KindPark, Queue: x.queue(), Seq: seqs[slices.Index(payloads, fmt.Sprint(x.id))]}
	if x.parked {
		op.Kind = mailbox.KindRequeue
	}
	x.parked = !x.parked
	if random.IntN(6) == 0 {
		op.Kind, m.messages = mailbox.KindPurge, slices.Delete(m.messages, i, i+1)
	}
	return op.Append(nil)
}

// check compares the order of the waiting messages, and what holds each, with the model.
func (m *holdModel) check(s *mailbox.State) error {
	var all int64
	for _, name := range []string{"", "a"} {
		var got, want [][2]uint64
		holders := map[string]uint64{}
		for _, x := range m.messages {
			if x.endpoint == name && !x.parked {
				want = append(want, [2]uint64{x.id, holders[x.key]})
			} else if x.endpoint == name && holders[x.key] == 0 {
				holders[x.key] = x.id
			}
		}
		_, _, err := s.ScanEndpoint(waiting, name, 0, func(_ uint64, x *mailbox.Message) bool {
			got = append(got, [2]uint64{x.ID, x.HeldBy})
			return true
		})
		if err != nil || !slices.Equal(got, want) {
			return fmt.Errorf("the queue of %q has %v, and should have %v: %w", name, got, want, err)
		}
		if own, err := s.DescribeEndpoint(app, name); name != "" && own.HeldKeys != int64(len(holders)) {
			return fmt.Errorf("the endpoint counts %d held keys of %d: %w", own.HeldKeys, len(holders), err)
		}
		all += int64(len(holders))
	}
	if got := s.Describe(app).HeldKeys; got != all {
		return fmt.Errorf("the mailbox counts %d held keys of %d", got, all)
	}
	return nil
}

func TestARetriedHolderGetsItsPlaceBackThroughFlushesCrashesAndImports(t *testing.T) {
	t.Parallel()
	random, dir := rand.New(rand.NewPCG(1, 3)), t.TempDir()
	var duringWrite atomic.Pointer[func() error]
	options := Options{BeforeWrite: func() error { return (*duringWrite.Load())() }}
	reference, node, other := mailbox.New(), open(t, dir, options), open(t, t.TempDir(), Options{})
	model := new(holdModel)
	log := [][]byte{mailbox.Limits{Hold: mailbox.HoldKeys}.Append(nil, app)}
	replay := func(s *mailbox.State) {
		for int(s.Index()) < len(log) {
			apply(t, s, log[s.Index()])
		}
	}
	step := func() {
		log = append(log, model.step(t, random, reference))
		replay(reference)
		replay(node)
	}
	for len(log) < 1500 {
		step()
		switch event := random.IntN(60); event {
		case 0, 1, 2, 3:
			duringWrite.Store(new(func() error {
				for range 8 {
					step()
				}
				return []error{syscall.ENOSPC, nil, nil, nil}[event]
			}))
			if err := node.Flush(); !errors.Is(err, syscall.ENOSPC) {
				must(t, err)
			}
		case 4:
			must(t, node.Close())
			node = open(t, dir, options)
			replay(node)
		case 5:
			must(t, other.Import(bytes.NewReader(export(t, node))))
			must(t, model.check(other))
		}
		must(t, model.check(node))
	}
	if !bytes.Equal(export(t, node), export(t, reference)) {
		t.Error("the file and the state in memory differ")
	}
}
