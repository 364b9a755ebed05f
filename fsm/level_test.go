package fsm

import (
	"bytes"
	"errors"
	"testing"
)

func raise(to Level) Command { return Command{RaiseLevel: &RaiseLevel{To: to}} }

func TestTheLevelNeverFallsAndSurvivesASnapshot(t *testing.T) {
	l := newLog(t)
	l.must(raise(MaxLevel))
	l.must(raise(Level0))
	equal(t, "the level", l.restored().Snapshot().Level(), MaxLevel)
}

func TestAnUnknownLevelStopsTheNode(t *testing.T) {
	l := newLog(t)
	if _, err := l.apply(raise(MaxLevel + 1)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("the command gave %v", err)
	}
	newer := l.Snapshot().clone()
	newer.counters.Level = MaxLevel + 1
	var written bytes.Buffer
	if err := errors.Join(newer.Write(&written), New().Restore(&written)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("the snapshot gave %v", err)
	}
}

// restored returns a copy of the state that was made through a snapshot, and has the same hash.
func (l *testLog) restored() *State {
	l.t.Helper()
	var written bytes.Buffer
	state := New()
	if err := errors.Join(l.Snapshot().Write(&written), state.Restore(&written)); err != nil {
		l.t.Fatal(err)
	}
	_, want := l.Hash()
	_, got := state.Hash()
	equal(l.t, "the hash after a snapshot", got, want)
	return state
}
