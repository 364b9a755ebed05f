package fsm

import "slices"

// MaxGroup bounds the commands of a Group.
const MaxGroup = 1000

// An Outcome is what one command of a Group answers.
type Outcome struct {
	Session *Session // Login
	// Refusal is nil or an *Error.
	Refusal error
}

// group runs logins and logouts one after the other. Each checks all before it changes
// anything, so a refused one leaves no trace and the rest go on.
func (t *transaction) group(commands []Command) {
	outcomes := make([]Outcome, len(commands))
	for i, c := range commands {
		t.result = Result{}
		switch {
		case c.Login != nil:
			outcomes[i].Refusal = t.login(c.Login)
			outcomes[i].Session = t.result.Session
		case c.EndSessions != nil:
			outcomes[i].Refusal = t.endSessions(c.EndSessions)
		case c.Leave != nil:
			t.leave(c.Leave)
		}
	}
	t.result = Result{Group: outcomes}
	t.omitFleetingSessions()
}

// omitFleetingSessions leaves the sessions that both started and ended out of the change.
// A subscriber handles all endings first, and would keep them for ever.
func (t *transaction) omitFleetingSessions() {
	if len(t.change.Ended) == 0 || len(t.change.Started) == 0 {
		return
	}
	ended, fleeting := map[*Session]bool{}, map[*Session]bool{}
	for _, ending := range t.change.Ended {
		ended[ending.Session] = true
	}
	for _, session := range t.change.Started {
		if ended[session] {
			fleeting[session] = true
		}
	}
	t.change.Started = slices.DeleteFunc(t.change.Started, func(s *Session) bool { return fleeting[s] })
	t.change.Ended = slices.DeleteFunc(t.change.Ended, func(e Ending) bool { return fleeting[e.Session] })
}
