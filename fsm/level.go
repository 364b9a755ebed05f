package fsm

import "fmt"

// A Level says which commands the state has, and how they behave. During a
// rolling upgrade nodes of two releases apply the same log, and must get the same
// state from it. So the level is replicated, and the leader raises it only once
// every member supports the new one.
//
// Whatever a release adds to the state must depend on its level: a leader proposes
// no new command below it, an old command keeps its old behavior below it, and a
// new field stays zero and is left out of the JSON, which is hashed.
type Level int

const (
	// Level0 is the first release.
	Level0 Level = iota
	// Level1 adds:
	//   - endpoints, and groups of logins
	//   - splits, and patterns for apps in MayCall
	//   - versions of apps, and the time at which an app was added
	//   - freeing of unused service names, whose ids never go to a second name
	//   - a mark on the messages that a provider had when it died
	//   - a limit on all mailboxes together
	//   - mailboxes that choose their attempts and hold keys
	//   - audit entries that list what a bulk command changed
	//   - old values, the expiry of bans and counts of messages in audit entries
	//   - dropping from the most frequent action when the audit record is full
	Level1

	// MaxLevel is the highest level that this build supports.
	MaxLevel = Level1
)

// Level returns the state's feature level. It never goes down.
func (s *Snapshot) Level() Level { return s.counters.Level }

// check fails for a level that this build does not support.
func (l Level) check() error {
	if l > MaxLevel {
		return fmt.Errorf("the state has feature level %d, this node knows %d: %w", l, MaxLevel, ErrNewerFormat)
	}
	return nil
}

func (t *transaction) raiseLevel(c *RaiseLevel) error {
	if err := c.To.check(); err != nil {
		return err
	}
	t.counters.Level = max(t.counters.Level, c.To)
	return nil
}
