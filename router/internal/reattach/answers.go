package reattach

import "github.com/soe-router/soe/internal/wire"

// A provider answers each copy of a request on the connection that brought it. One that
// reconnects therefore never answers an earlier leader's copy to a later leader. Behind an
// edge it would, and a refusal of the old copy could pass for the result of the new one,
// which may then run. So the edge drops those answers (edge rule 4).

// A debt counts the unanswered copies of one request, which are answered in order. The
// stale ones came over an earlier trunk.
type debt struct {
	stale, fresh uint32
}

// maxOwed is well above the largest window.
const maxOwed = 4 * wire.MaxWindow

// expect records that the client has been handed a request.
func (w *work) expect(id wire.CallID) error {
	if len(w.owed) >= maxOwed {
		return errUnanswered
	}
	d := w.owed[id]
	d.fresh++
	w.owed[id] = d
	return nil
}

// settle takes an answer, and reports whether the present leader is waiting for it.
func (w *work) settle(id wire.CallID) (wanted bool) {
	d := w.owed[id]
	switch {
	case d.stale > 0:
		d.stale--
	case d.fresh > 0:
		d.fresh--
		wanted = true
	}
	if d == (debt{}) {
		delete(w.owed, id)
	} else {
		w.owed[id] = d
	}
	return wanted
}
