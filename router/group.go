package router

import (
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wait"
)

// A log entry costs every node a write to its disk, which is far more than a login
// costs it. So the logins and logouts of a crowd share entries.

const (
	// groupInterval is how long commands gather while they come in a crowd.
	groupInterval = 10 * time.Millisecond
	// crowdedGroup is the size from which a group is taken for a sign of a crowd. A few
	// clients that each wait for their last command would gain nothing from a pause.
	crowdedGroup = 4
	// groupOffers ends a group whose logins offer so many services, to bound its size.
	groupOffers = 4096
	// sessionsPerCommand is how many sessions one command ends.
	sessionsPerCommand = 1000
)

// A groupedCommand is a login or a logout on its way into a group.
type groupedCommand struct {
	fsm.Command
	done    chan struct{} // closed once the two fields below are set
	session *fsm.Session
	err     error
}

// commitSession commits the start or the logout of a session, and returns the session
// that a login has got. Each departure of an instance has an epoch of its own, so an
// instance's command goes alone.
func (t *term) commitSession(cmd fsm.Command, instance bool) (*fsm.Session, error) {
	if instance || t.state().Level() < fsm.Level1 {
		result, err := t.commit(cmd)
		return result.Session, err
	}
	c := &groupedCommand{Command: cmd, done: make(chan struct{})}
	timeout := time.NewTimer(commitTimeout)
	defer timeout.Stop()
	select {
	case t.grouping <- c:
	case <-timeout.C:
		return nil, errNoQuorum()
	case <-t.ctx.Done():
		return nil, errNoQuorum()
	}
	<-c.done
	return c.session, c.err
}

// commitGroups commits one group at a time, until the term ends. A command that comes
// while none is being committed goes at once.
func (t *term) commitGroups() {
	for {
		select {
		case first := <-t.grouping:
			started, group := time.Now(), t.gatherGroup(first)
			t.commitGroup(group)
			if len(group) >= crowdedGroup && len(group) < fsm.MaxGroup {
				wait.Sleep(t.ctx, groupInterval-time.Since(started))
			}
		case <-t.ctx.Done():
			return
		}
	}
}

// gatherGroup returns the first command with those that are waiting.
func (t *term) gatherGroup(first *groupedCommand) []*groupedCommand {
	group := []*groupedCommand{first}
	for offers := 0; offers < groupOffers && len(group) < fsm.MaxGroup; {
		select {
		case c := <-t.grouping:
			group = append(group, c)
			if c.Login != nil {
				offers += len(c.Login.Session.Services)
			}
		default:
			return group
		}
	}
	return group
}

func (t *term) commitGroup(group []*groupedCommand) {
	commands := make([]fsm.Command, len(group))
	for i, c := range group {
		commands[i] = c.Command
	}
	result, err := t.commit(fsm.Command{Group: commands})
	for i, c := range group {
		c.err = err
		if err == nil {
			c.session, c.err = result.Group[i].Session, clusterError(result.Group[i].Refusal)
		}
		close(c.done)
	}
}

// endSessions commits the end of sessions. It stops at the first failure.
func (t *term) endSessions(ids []uint64, reason string) error {
	for chunk := range slices.Chunk(ids, sessionsPerCommand) {
		cmd := &fsm.EndSessions{IDs: chunk, Reason: reason, LastSeen: t.sessions.endpointsLastSeen(chunk)}
		if _, err := t.commit(fsm.Command{EndSessions: cmd}); err != nil {
			t.router.log.Debug("cannot end sessions", "reason", reason, "error", err)
			return err
		}
	}
	return nil
}
