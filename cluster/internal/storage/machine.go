package storage

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// A Machine is the replicated state as a raft.FSM. Raft calls it from one goroutine.
type Machine struct {
	state *fsm.State
	store *Store
	// fail stops the node.
	fail    func(error)
	applied atomic.Uint64
	// halted is set by an entry that this node cannot apply, such as a command
	// of a newer release. Nothing is applied after it, because skipping an entry
	// would make this node's state differ from the others'.
	halted error
}

// An Outcome is what applying one entry gave. Raft returns it to the proposer.
type Outcome struct {
	Result fsm.Result
	Err    error
	// Term is the entry's.
	Term uint64
}

// NewMachine returns the machine for a state that was loaded from store. It calls
// fail if it meets an entry or a snapshot that it cannot apply.
func NewMachine(state *fsm.State, store *Store, fail func(error)) *Machine {
	m := &Machine{state: state, store: store, fail: fail}
	m.resetApplied()
	return m
}

// Applied returns the index of the last command in the state. Raft's own
// AppliedIndex runs ahead of that. Any goroutine may call it.
func (m *Machine) Applied() uint64 { return m.applied.Load() }

// Apply applies a committed command, and returns an Outcome.
func (m *Machine) Apply(entry *raft.Log) any {
	if m.halted != nil {
		return Outcome{Err: m.halted}
	}
	result, err := m.state.Apply(entry.Index, entry.Term, entry.Data)
	switch {
	case errors.Is(err, mailbox.ErrClosing):
		m.halted = err // The node is stopping already.
		return Outcome{Err: err}
	case err != nil && !IsRefusal(err):
		m.halt(fmt.Errorf("log entry %d: %w", entry.Index, err))
		return Outcome{Err: m.halted}
	}
	m.applied.Store(entry.Index)
	return Outcome{Result: result, Err: err, Term: entry.Term}
}

// StoreConfiguration exists to make Raft count a change of members as applied.
// Otherwise it would take no snapshot until a command had followed the change.
func (m *Machine) StoreConfiguration(uint64, raft.Configuration) {}

// Snapshot captures the state, for Raft to write on another goroutine.
func (m *Machine) Snapshot() (raft.FSMSnapshot, error) {
	if m.halted != nil {
		return nil, m.halted
	}
	return m.store.capture(m.state), nil
}

// Restore replaces the state with a snapshot from the leader.
func (m *Machine) Restore(data io.ReadCloser) error {
	if err := ReadSnapshot(data, m.state); err != nil {
		m.halt(err)
		return err
	}
	m.resetApplied()
	return nil
}

func (m *Machine) resetApplied() {
	index, _ := m.state.Hash()
	m.applied.Store(index)
}

func (m *Machine) halt(err error) {
	m.halted = err
	m.fail(err)
}

// IsRefusal reports whether an error of State.Apply means that the state turned
// the command down. Every node does that alike, so it is a normal outcome.
func IsRefusal(err error) bool {
	_, ok := errors.AsType[*fsm.Error](err)
	return ok
}
