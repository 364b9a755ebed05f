package cluster

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
)

// A machine is the state as Raft drives it. Raft calls it from one goroutine.
type machine struct {
	state *fsm.State
	store *store
	fail  func(error)

	// applied is the index of the last command in the state. Raft's own
	// AppliedIndex runs ahead of it.
	applied atomic.Uint64
	// halted is set by a command that this build cannot read. Skipping it would
	// make this node's state differ from the others'.
	halted error
}

// An outcome is what applying one entry gave.
type outcome struct {
	result fsm.Result
	err    error
	term   uint64
}

func (m *machine) Apply(entry *raft.Log) any {
	if m.halted != nil {
		return outcome{err: m.halted}
	}
	result, err := m.state.Apply(entry.Index, entry.Term, entry.Data)
	if errors.Is(err, mailbox.ErrClosing) {
		m.halted = err
		return outcome{err: err}
	} else if err != nil && !isRefusal(err) {
		return outcome{err: m.halt(fmt.Errorf("log entry %d: %w", entry.Index, err))}
	}
	m.applied.Store(entry.Index)
	return outcome{result, err, entry.Term}
}

// StoreConfiguration makes Raft count membership entries as applied. Otherwise
// it takes no snapshot until a command follows one.
func (m *machine) StoreConfiguration(uint64, raft.Configuration) {}

func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	if m.halted != nil {
		return nil, m.halted
	}
	return m.store.capture(m.state), nil
}

func (m *machine) Restore(data io.ReadCloser) error {
	if err := readSnapshot(data, m.state); err != nil {
		return m.halt(err)
	}
	m.noteApplied()
	return nil
}

func (m *machine) noteApplied() {
	index, _ := m.state.Hash()
	m.applied.Store(index)
}

func (m *machine) halt(err error) error {
	m.halted = err
	m.fail(err)
	return err
}

type snapshot struct {
	*fsm.Snapshot
	mailIndex uint64
	store     *store
}

func (s *store) capture(state *fsm.State) snapshot {
	return snapshot{state.Snapshot(), s.mail.Index(), s}
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	err := s.store.write(func() error { return writeSnapshot(sink, s.store.mail, s.mailIndex, s.Snapshot) })
	if err == nil {
		err = sink.Close()
	} else {
		_ = sink.Cancel()
	}
	s.store.snapshotFault.set(s.store.log, "snapshot", err)
	return err
}

func (snapshot) Release() {}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*fsm.Error](err)
	return ok
}

func refusal(code, format string, args ...any) *fsm.Error {
	return &fsm.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}
