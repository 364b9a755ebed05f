package scheduler

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/wire"
)

// A doubt is the question whether any instance holds a resent call (rule 4).
type doubt struct {
	call *call // nil once the question no longer matters
	open int   // instances that have yet to say no
}

// A probe is what one instance is being asked.
type probe struct {
	doubts []*doubt
	sent   int    // the first so many are in the PROBE that awaits its answer
	id     uint32 // that PROBE's MessageId
}

// restart forgets the PROBE that went to a former connection.
func (p *probe) restart() { p.sent = 0 }

// prune drops the doubts that are settled and were not sent.
func (p *probe) prune() {
	unsent := slices.DeleteFunc(p.doubts[p.sent:], func(d *doubt) bool { return d.call == nil })
	p.doubts = p.doubts[:p.sent+len(unsent)]
}

func (a *app) raiseDoubt(t Batch, c *call) {
	d := &doubt{call: c}
	c.doubt = d
	if c.keyed {
		a.enterLane(c) // later calls with the key wait behind it
	}
	for _, in := range a.instances {
		if in.link == nil && c.roams() {
			continue
		}
		// An instance that never answers must not make its list grow for ever.
		if len(in.probe.doubts) > 2*(len(a.calls)+wire.MaxProbe) {
			in.probe.prune()
		}
		d.open++
		in.probe.doubts = append(in.probe.doubts, d)
		in.sendProbe(t)
	}
	if d.open == 0 {
		a.heldByNone(t, c)
	}
}

func (c *call) clearDoubt() {
	if c.doubt != nil {
		c.doubt.call, c.doubt = nil, nil
	}
}

// sendProbe asks about the oldest doubts, unless a PROBE is under way.
func (in *instance) sendProbe(t Batch) {
	p := &in.probe
	if in.link == nil || p.sent > 0 {
		return
	}
	if p.prune(); len(p.doubts) == 0 {
		p.doubts = nil
		return
	}
	p.sent = min(len(p.doubts), wire.MaxProbe)
	p.id++
	var body []byte
	for _, d := range p.doubts[:p.sent] {
		body = wire.AppendCallID(body, d.call.id)
	}
	t.Send(in.link, wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest, MessageID: p.id}, body))
}

func (s *Session) probeAnswered(t Batch, link Conn, h wire.Header, body []byte) error {
	if h.Kind != wire.KindResponse {
		return fmt.Errorf("%w: a PROBE must be answered with a RESPONSE", wire.ErrMalformed)
	}
	ids, err := wire.ParseProbe(body)
	if err != nil || s.instance == nil {
		return err
	}
	held := make(map[wire.CallID]bool, len(ids))
	for _, id := range ids {
		held[id] = true
	}

	a, in, p := s.app, s.instance, &s.instance.probe
	a.mu.Lock()
	defer a.unlock(t)
	if in.link != link || h.MessageID != p.id {
		return nil
	}
	asked := p.doubts[:p.sent]
	p.doubts, p.sent = p.doubts[p.sent:], 0
	for _, d := range asked {
		if c := d.call; c != nil && held[c.id] {
			c.clearDoubt()
			a.hand(t, c, in) // whatever its window
		} else {
			a.ruleOut(t, d)
		}
	}
	in.sendProbe(t)
	return nil
}

// stopAsking waits no longer for an instance's word on the calls that match.
func (a *app) stopAsking(t Batch, in *instance, match func(*call) bool) {
	in.probe.restart()
	in.probe.doubts = slices.DeleteFunc(in.probe.doubts, func(d *doubt) bool {
		if d.call != nil && !match(d.call) {
			return false
		}
		a.ruleOut(t, d)
		return true
	})
}

// ruleOut notes that one more instance does not hold the call.
func (a *app) ruleOut(t Batch, d *doubt) {
	if d.open--; d.open == 0 && d.call != nil {
		a.heldByNone(t, d.call)
	}
}

// heldByNone routes the call like a new one, unless an instance that is gone
// may have run it (rule 5).
func (a *app) heldByNone(t Batch, c *call) {
	c.clearDoubt()
	switch {
	case a.lastDeparture > c.epoch && !c.idempotent():
		a.fail(t, c, wire.Errorf(wire.CodeOutcomeUnknown, "an instance of app %q that may have had the call is gone", a.name))
	case c.lane == nil || c.lane.head == c:
		a.ready.pushBack(&c.node)
	}
}
