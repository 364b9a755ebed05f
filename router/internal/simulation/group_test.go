package simulation

import "github.com/soe-router/soe/fsm"

// A groupedCommand is a login or a logout that waits for its group, with what follows its commit.
type groupedCommand struct {
	fsm.Command
	then func(error)
}

// commitSession commits the start or the logout of a session. All but an instance's share
// log entries, so one change may start and end many sessions, or the same one.
func (l *leader) commitSession(cmd fsm.Command, instance bool, then func(error)) {
	if instance {
		l.commit(cmd, func(_ fsm.Result, err error) { then(err) })
		return
	}
	l.group = append(l.group, groupedCommand{cmd, then})
	if len(l.group) == 1 {
		l.w.after(l.w.upTo(l.w.Gathering), l.commitGroup)
	}
}

func (l *leader) commitGroup() {
	group := l.group
	l.group = nil
	if l.dead {
		return
	}
	var commands []fsm.Command
	for _, c := range group {
		commands = append(commands, c.Command)
	}
	l.commit(fsm.Command{Group: commands}, func(result fsm.Result, err error) {
		for i, c := range group {
			if err == nil && result.Group[i].Refusal != nil {
				c.then(result.Group[i].Refusal)
			} else {
				c.then(err)
			}
		}
	})
}

// noteGroup notes what only a group's change can show. It does not list a session that
// both starts and ends in it, but that departure counts as any other.
func (w *world) noteGroup(change *fsm.Change) {
	for _, s := range change.Started {
		if e := change.State.Endpoint(s.AppID, s.Endpoint); e != nil && e.LastDeparture != 0 {
			w.departed[address{s.AppID, s.Endpoint}] = true
		}
	}
	if len(change.Started) > 1 && len(change.Ended) > 0 {
		w.reach("one change ended a session and started several")
	}
}

// loginTogether starts several processes under an endpoint's name at once, so that a login
// replaces another of its own group.
func (w *world) loginTogether(victim *client) {
	for range 2 + w.IntN(2) {
		w.loginAgain(victim)
	}
}
