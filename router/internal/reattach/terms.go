package reattach

// Terms keeps a series of trunks from going back to an earlier leader, which might still
// hand out a call that a client has told a later one it does not hold (edge rule 1). The
// zero value has heard of no term.
type Terms struct {
	highest uint64
}

// Accept reports whether a trunk may lead to the leader of the term, and if so notes the term.
func (t *Terms) Accept(term uint64) bool {
	if term < t.highest {
		return false
	}
	t.highest = term
	return true
}
