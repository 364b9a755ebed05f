package scheduler

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/internal/wire"
)

// A resent call that the scheduler does not know is in doubt: an earlier leader
// may have dispatched it. So the router asks every instance of its pool, with
// PROBE, whether it holds the call (failover rule 4). If one does, the call goes
// there and is answered without running twice. If none does, it is routed like
// a new call.

// A doubt is the open question about one call. The probes of all instances that
// are asked share it. It can outlive the call, which is recycled.
type doubt struct {
	call     *call // nil once the answer no longer matters
	undenied int   // counts the instances that have yet to deny holding the call
}

// A probe is the questions for one instance. One PROBE is in flight at a time.
type probe struct {
	doubts []*doubt
	sent   int    // how many doubts, from the first on, the PROBE in flight has
	id     uint32 // that PROBE's MessageId
}

// restart forgets the PROBE that went to a former connection, so that its doubts are sent again.
func (p *probe) restart() { p.sent = 0 }

// prune drops the doubts that are settled and were not sent.
func (p *probe) prune() {
	unsent := slices.DeleteFunc(p.doubts[p.sent:], func(d *doubt) bool { return d.call == nil })
	p.doubts = p.doubts[:p.sent+len(unsent)]
}

// startProbing puts a resent call in doubt and asks the instances about it. A
// detached instance is asked when it resumes, unless the call need not wait for it.
func (a *app) startProbing(b Batch, c *call) {
	d := &doubt{call: c}
	c.doubt = d
	if c.keyed {
		a.enterKeyQueue(c) // later calls with the key wait behind it
	}
	for _, in := range a.possibleHolders(c) {
		if in.conn == nil && c.reroutable() {
			continue
		}
		// An instance that never answers must not make its list grow for ever.
		if len(in.probe.doubts) > 2*(len(a.calls)+wire.MaxProbe) {
			in.probe.prune()
		}
		d.undenied++
		in.departure.noteCaller(b, c)
		in.probe.doubts = append(in.probe.doubts, d)
		in.sendProbe(b)
	}
	if d.undenied == 0 {
		a.heldByNone(b, c)
	}
}

// possibleHolders returns the instances to which an earlier leader may have sent the call.
func (a *app) possibleHolders(c *call) []*instance {
	if c.leg != nil {
		return []*instance{c.leg.to}
	}
	return a.poolOf(c.endpoint).instances
}

// clearDoubt ends the call's doubt, if it has one. Later answers about it are ignored.
func (c *call) clearDoubt() {
	if c.doubt != nil {
		c.doubt.call, c.doubt = nil, nil
	}
}

// sendProbe asks about the oldest doubts, unless a PROBE is in flight.
func (in *instance) sendProbe(b Batch) {
	p := &in.probe
	if in.conn == nil || p.sent > 0 {
		return
	}
	p.prune()
	if len(p.doubts) == 0 {
		p.doubts = nil
		return
	}
	p.sent = min(len(p.doubts), wire.MaxProbe)
	p.id = max(p.id+1, receiptID+1)
	var body []byte
	for _, d := range p.doubts[:p.sent] {
		body = wire.AppendCallID(body, d.call.id)
	}
	b.Send(in.conn, wire.AppendFrame(nil, wire.Header{Service: wire.OpProbe, Kind: wire.KindRequest, MessageID: p.id}, body))
}

// handleProbeAnswer takes an instance's list of the probed calls that it holds,
// and sends it those calls.
func (s *Session) handleProbeAnswer(b Batch, conn Conn, h wire.Header, body []byte) error {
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
	defer a.unlock(b)
	if in.conn != conn || h.MessageID != p.id || in.departure.finished {
		return nil
	}
	asked := p.doubts[:p.sent]
	p.doubts, p.sent = p.doubts[p.sent:], 0
	for _, d := range asked {
		if c := d.call; c != nil && held[c.id] {
			c.clearDoubt()
			a.dispatch(b, c, in) // even beyond its window, since it has the call already
		} else {
			a.ruleOut(b, d)
		}
	}
	in.sendProbe(b)
	return nil
}

// stopProbing stops waiting for an instance's answer about the calls that match.
func (a *app) stopProbing(b Batch, in *instance, match func(*call) bool) {
	in.probe.restart()
	in.probe.doubts = slices.DeleteFunc(in.probe.doubts, func(d *doubt) bool {
		if d.call != nil && !match(d.call) {
			return false
		}
		a.ruleOut(b, d)
		return true
	})
}

// ruleOut notes that one more instance does not hold the call.
func (a *app) ruleOut(b Batch, d *doubt) {
	d.undenied--
	if d.undenied == 0 && d.call != nil {
		a.heldByNone(b, d.call)
	}
}

// heldByNone settles a call that no instance holds. It is routed like a new one,
// unless an instance that may have run it has left since it was first sent
// (failover rule 5).
//
// A failure lets the later calls with its key run, and its caller may miss it and resend.
// So a keyed call fails only if every later resend would. While no provider has said
// whether it is idempotent, it waits for one, and dispatch decides.
func (a *app) heldByNone(b Batch, c *call) {
	c.clearDoubt()
	c.repeats = a.departedSince(c)
	undecided := c.keyed && !c.opens() && !c.declarationKnown()
	switch {
	case c.repeats && !c.idempotent() && !undecided:
		a.refuseRepeat(b, c)
	case c.keyQueue == nil || c.keyQueue.head == c:
		a.makeReady(c)
	}
}

// refuseRepeat fails a call that may have run, and must not run again.
func (a *app) refuseRepeat(b Batch, c *call) {
	whom := a.describeTarget(c)
	if c.endpoint != nil {
		whom = "a session of " + whom
	}
	a.fail(b, c, wire.Errorf(wire.CodeOutcomeUnknown, "%s that may have had the call is gone", whom))
}
