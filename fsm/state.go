package fsm

import (
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/names"
)

// A State is one node's copy of the replicated state. It is safe for concurrent use.
type State struct {
	// writeMu lets one Apply or Restore run at a time, hand-over to the feeds
	// included, which keeps every feed in the order of the log.
	writeMu sync.Mutex

	// mu guards feeds. It is also held while current and mail change, so that its
	// holder sees both at one index.
	mu      sync.Mutex
	current atomic.Pointer[Snapshot]
	mail    *mailbox.State
	feeds   []*Feed // replaced, never modified
}

// New returns the state of a new cluster, which holds only the console app.
func New() *State {
	first := newSnapshot()
	first.counters = counters{Epoch: 1, LastAppID: ConsoleID}
	first.setApp(&App{Name: names.ConsoleApp, ID: ConsoleID, MayCall: []string{"*"}, LastDeparture: first.counters.Epoch})
	s := &State{mail: mailbox.New()}
	s.current.Store(first)
	return s
}

// Snapshot returns the state as of the last command applied.
func (s *State) Snapshot() *Snapshot { return s.current.Load() }

// Apply runs the encoded command of the log entry with this index and term.
// A refusal is an *Error, and is the same on every node. Any other error means
// that this node cannot read the command, and must apply no later one.
func (s *State) Apply(index, term uint64, data []byte) (Result, error) {
	c, err := decode(data)
	if err == nil && c.Mail != nil {
		err = s.mail.AwaitRoom()
	}
	if err != nil {
		return Result{}, err
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()

	s.mu.Lock()
	result, change, err := s.apply(index, term, &c)
	feeds := s.feeds
	s.mu.Unlock()

	if change != nil {
		for _, feed := range feeds {
			feed.send(change)
		}
	}
	return result, err
}

// apply runs a command with mu held. There is no change to report for a refusal,
// or for a command to the mailboxes.
func (s *State) apply(index, term uint64, c *Command) (Result, *Change, error) {
	// Even a refusal advances the index. The copy shares the previous one's tables.
	next := *s.Snapshot()
	next.counters.Index = index
	defer s.current.Store(&next)

	if !c.validIn(term, next.counters.Term) {
		return Result{}, nil, refuse(CodeUnavailable, "the leader changed; try again")
	}
	if c.Mail != nil {
		outcome, err := s.mail.Apply(index, c.At.UnixMilli(), c.Mail, mailRegistry{&next})
		return Result{Mail: outcome}, nil, err
	}
	tx := transaction{Snapshot: next.clone(), command: c}
	if err := tx.run(term); err != nil {
		return Result{}, nil, err
	}
	if tx.mailCommand != nil {
		if _, err := s.mail.Apply(index, c.At.UnixMilli(), tx.mailCommand, mailRegistry{tx.Snapshot}); err != nil {
			return Result{}, nil, err
		}
	}
	next = *tx.Snapshot
	change := tx.change
	change.State, change.Epoch = &next, next.counters.Epoch
	s.forgetInMailboxes(&change)
	return tx.result, &change, nil
}

// validIn reports whether the command may be applied from a log entry of
// entryTerm, to a state whose newest Begin was in stateTerm.
func (c *Command) validIn(entryTerm, stateTerm uint64) bool {
	return c.Term == 0 || c.Term == entryTerm && (c.Begin != nil || c.Term == stateTerm)
}

// A transaction is one command being applied to a private clone of the state,
// with what it has done so far.
type transaction struct {
	*Snapshot
	command *Command
	change  Change
	result  Result
	// mailCommand is the part of the change that is for the mailboxes, if any.
	mailCommand []byte
}

// run dispatches on the kind of command. A new kind gets a field in Command and
// a case here.
func (t *transaction) run(term uint64) error {
	switch c := t.command; {
	case c.Begin != nil:
		t.counters.Term = term
		if t.Level() >= Level1 {
			t.advanceEpoch()
		}
	case c.RaiseLevel != nil:
		return t.raiseLevel(c.RaiseLevel)
	case c.PutApps != nil:
		return t.putApps(c.PutApps)
	case c.DeleteApp != nil:
		return t.deleteApp(c.DeleteApp)
	case c.PutMailbox != nil && t.Level() >= Level1:
		return t.putMailbox(c.PutMailbox)
	case c.NameServices != nil:
		return t.nameServices(c.NameServices)
	case c.FreeServices != nil && t.Level() >= Level1:
		t.freeServices(c.FreeServices)
	case c.PutBans != nil:
		return t.putBans(c.PutBans)
	case c.Login != nil:
		return t.login(c.Login)
	case c.EndSessions != nil:
		return t.endSessions(c.EndSessions)
	case c.Leave != nil && t.Level() >= Level1:
		t.leave(c.Leave)
	case c.AdvanceEpoch != nil && t.Level() >= Level1:
		if t.EpochDue() {
			t.advanceEpoch()
		}
	case c.Group != nil && t.Level() >= Level1:
		t.group(c.Group)
	case c.Note != nil:
		t.recordAudit(c.Note.Action, c.Note.Target, c.Note.Detail)
	default:
		return refuse(CodeBadRequest, "the command is empty")
	}
	return nil
}

// Counts is the size of a state.
type Counts struct {
	Apps     int // without the console
	Sessions int
	Bans     int
}
