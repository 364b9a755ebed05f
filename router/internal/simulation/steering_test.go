package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// This file has the settings, the faults and the checks for "Steering" in docs/protocol.md.
// The checks watch what a leader sends, and compare it with the instances that it could have chosen.

const missteered = "missteered"

var steeringStates = []string{
	"a call selected its instance",
	"a standby served",
	"a standby was connected while another instance resumed",
	"a split sent a call to its labelled side",
	"a key changed sides",
	"a call stayed in its zone",
	"an instance in its slow start had a call",
	"an instance was set aside",
	"an instance that was set aside was tried",
}

// A steeringPlan is the part of a plan that steers calls. Its numbers are shares.
type steeringPlan struct {
	Steered, Splits, Zones       bool
	Standbys, SlowStarts, Broken float64 // of the providers after an app's first
	Selecting                    float64 // of the calls
}

// A steeringRole is the part of a role that steers calls.
type steeringRole struct {
	labels    map[string]string
	standby   bool
	slowStart time.Duration
	// brokenUntil is when its handlers stop failing.
	brokenUntil time.Duration
}

func (w *world) planSteering(p *plan) {
	if !w.chance(0.3) {
		return
	}
	p.steeringPlan = steeringPlan{
		Steered: true, Splits: w.chance(0.5), Zones: w.chance(0.4),
		Standbys: pick(w, 0, 0.6), SlowStarts: pick(w, 0, 0, 0.5), Selecting: pick(w, 0, 0.3),
	}
	p.Providers++
	if p.Streams == 0 && w.chance(0.4) {
		p.Broken, p.Calls, p.Span = 0.6, 40, pick(w, 500*ms, 3*time.Second)
	}
}

// steeringRole draws the labels of a process, and more for a provider that joins others.
func (w *world) steeringRole(joins bool) (r steeringRole) {
	if !w.Steered {
		return r
	}
	r.labels = map[string]string{"version": "1"}
	if w.Zones {
		r.labels[names.ZoneLabel] = pick(w, "a", "b")
	}
	if !joins {
		return r
	}
	r.labels["version"], r.standby = pick(w, "1", "2", "2"), w.chance(w.Standbys)
	if w.chance(w.SlowStarts) {
		r.slowStart = time.Second
	}
	if w.chance(w.Broken) {
		r.brokenUntil = pick(w, w.Span/3, never)
	}
	return r
}

// startSplits sets a split, and has it change now and then while the calls are made.
func (w *world) startSplits() {
	if !w.Splits {
		return
	}
	w.changeSplit()
	for range pick(w, 0, 4, 4) {
		w.after(100*ms+w.upTo(w.Span), w.changeSplit)
	}
}

// changeSplit is the fault "split". It may also remove the split.
func (w *world) changeSplit() {
	if !w.Splits {
		return
	}
	split := &fsm.Split{Label: "version", Value: "2", Share: pick(w, 0, 2500, 5000, fsm.WholeShare, w.IntN(fsm.WholeShare), w.IntN(fsm.WholeShare))}
	if w.chance(0.1) {
		split = &fsm.Split{}
	}
	spec := fsm.AppSpec{Name: fmt.Sprint("app", firstTarget), Split: split}
	w.leader().commit(fsm.Command{PutApps: &fsm.PutApps{Apps: []fsm.AppSpec{spec}}}, func(fsm.Result, error) {})
}

// selectVersion has a call select the version of one of its providers.
func (c *client) selectVersion(k *call) {
	w := c.w
	p := w.anyClient(func(p *client) bool { return p.instance != 0 && p.initial && p.serves(k.App, k.Service) })
	if p == nil {
		return
	}
	k.version, k.Selects = p.labels["version"], true
	k.Headers, _ = k.Headers.Add(wire.SelectHeader, "version="+k.version)
	// That version may be gone for good, as an instance may that a call names.
	k.shortDeadline = k.shortDeadline || !w.RoutersOnly && (k.Key != nil || k.Flags != 0 || c.offers != nil)
}

// steeringView is what the checks keep of one leader's term.
type steeringView struct {
	split *fsm.Split // of firstTarget
	// These count, by service, the calls to which the split may apply, and those that each
	// side has had under the present split.
	arrived, labelled, others [idempotentService + 1]int
}

// sessionHistory is what the checks keep of a session in one term.
type sessionHistory struct {
	inherited             bool
	openSince, detachedAt time.Duration // the first is when it last began to take calls
	// These have the times of its failures, and of its last call once those were many.
	failures  [idempotentService + 1][]time.Duration
	lastTrial [idempotentService + 1]time.Duration
}

func (v *steeringView) follow(change fsm.Change) {
	for _, app := range change.Apps {
		if app.ID == firstTarget && fmt.Sprint(app.Split) != fmt.Sprint(v.split) {
			*v = steeringView{split: app.Split, arrived: v.arrived}
		}
	}
}

// noteSteering takes note of a client's frame, before the scheduler has it.
func (l *leader) noteSteering(c *conn, f wire.Frame) {
	h := f.Header()
	if !l.w.Steered || h.IsControl() || h.Kind == wire.KindStream {
		return
	}
	e, _ := f.Envelope()
	if isRequest(h) && h.ToID == firstTarget && len(e.Endpoint)+len(e.Key)+int(h.ToSn) == 0 && !l.w.callWith(e.Payload).Selects {
		l.steering.arrived[h.Service]++
	}
	id, _ := identify(f)
	if k := c.judged[id]; k != nil && h.Kind == wire.KindError && wire.ErrorCode(e.Payload) == wire.CodeHandler && !k.cancelled && !k.shortDeadline && !k.caller.dead {
		c.session.failures[h.Service] = append(c.session.failures[h.Service], l.w.now)
	}
}

// A dispatch is a leader's choice of an instance for a call, with the state of the others then.
type dispatch struct {
	*leader
	call  *call
	at    time.Duration
	to    choice
	peers []choice // the other instances that match the call
	split *fsm.Split
}

// A choice is an instance at the time of a dispatch.
type choice struct {
	*session
	takesCalls, hasRoom, resuming, justLost bool
	since                                   time.Duration
	// well says that it was still there a moment later, and had never been set aside.
	well, neverFailed bool
}

func (l *leader) choiceOf(s *session) choice {
	c := choice{session: s, resuming: s.inherited && s.last == nil, since: s.openSince}
	if s.conn != nil {
		c.takesCalls, c.hasRoom = s.conn.window > 0, s.conn.inFlight < s.conn.window
	} else if s.last != nil {
		c.justLost = s.last.window > 0 && l.w.now < s.detachedAt+time.Second
	}
	return c
}

// checkSteering checks the first dispatch of a call. A resent one goes to whichever instance holds it.
func (l *leader) checkSteering(c *conn, f wire.Frame) {
	w, h := l.w, f.Header()
	if !w.Steered || c.session.Sn == 0 || h.Flags&wire.FlagRetry != 0 {
		return
	}
	e, _ := f.Envelope()
	k := w.callWith(e.Payload)
	l.checkSlowStart(c)
	if k.Sn != 0 {
		return
	}
	id, _ := identify(f)
	c.judged[id] = k
	matches := func(s *session) bool { return !k.Selects || s.Labels["version"] == k.version }
	if k.Selects {
		w.reach("a call selected its instance")
	}
	if _, _, kept := wire.CutSelector(e.Headers); kept || !matches(c.session) {
		w.violate(missteered, "%v sent call %v for version %q to %v, with the headers %q", l, k, k.version, c, e.Headers)
	}
	if k.Stream != nil && w.SomeWithoutStreams {
		return
	}
	d := &dispatch{leader: l, call: k, at: w.now, to: l.choiceOf(c.session)}
	if k.App == firstTarget && !k.Selects {
		d.split = l.steering.split
	}
	for _, s := range l.sessions {
		provides := slices.ContainsFunc(s.Services, func(o fsm.Offer) bool { return o.ID == k.Service })
		if s != c.session && s.AppID == k.App && s.Sn != 0 && provides && matches(s) {
			d.peers = append(d.peers, l.choiceOf(s))
		}
	}
	failures := slices.Clone(c.session.failures[k.Service])
	w.after(0, func() { // the scheduler holds its lock now
		d.learnHealth()
		d.checkStandby()
		d.checkSplit()
		d.checkZone()
		d.checkTrickle(failures)
	})
}

func (d *dispatch) learnHealth() {
	all := d.scheduler.InstanceStats(d.call.App)
	for i := range d.peers {
		p := &d.peers[i]
		if j := slices.IndexFunc(all, func(in adminapi.InstanceStats) bool { return in.Session == p.ID }); j >= 0 {
			p.well, p.neverFailed = all[j].TimesSetAside == 0, all[j].Failures == 0
		}
	}
	for _, in := range all {
		if len(in.SetAside) > 0 {
			d.w.reach("an instance was set aside")
		}
		if in.Session == d.to.ID && len(in.SetAside) > 0 {
			d.w.reach("an instance that was set aside was tried")
		}
		if in.Session == d.to.ID {
			d.to.well = in.TimesSetAside == 0
		}
	}
}

// anyPeer reports whether a peer that is well, and no standby, passes the test.
func (d *dispatch) anyPeer(test func(choice) bool) bool {
	return slices.ContainsFunc(d.peers, func(p choice) bool { return p.well && !p.Standby && test(p) })
}

func (d *dispatch) violate(format string, args ...any) {
	d.w.violate(missteered, "at %v, %v sent call %v to session %d: %s", d.at, d.leader, d.call, d.to.ID, fmt.Sprintf(format, args...))
}

func (d *dispatch) checkStandby() {
	if slices.ContainsFunc(d.peers, func(p choice) bool { return p.Standby && p.since < d.to.since && p.takesCalls && d.to.inherited }) {
		d.w.reach("a standby was connected while another instance resumed")
	}
	if !d.to.Standby {
		return
	}
	d.w.reach("a standby served")
	if d.anyPeer(func(p choice) bool { return p.takesCalls || p.resuming || p.justLost }) {
		d.violate("it is a standby, and another instance is well")
	}
}

// A keySide is the side to which a key went under a share.
type keySide struct {
	share    int
	labelled bool
}

// checkSplit checks a call that could have gone to the other side.
func (d *dispatch) checkSplit() {
	labelled := func(c choice) bool { return c.Labels["version"] == "2" }
	onOtherSide := func(p choice) bool {
		awaited := p.justLost || p.resuming && d.at < d.elected+2*time.Second
		return labelled(p) != labelled(d.to) && (p.takesCalls || awaited)
	}
	if d.split == nil || !d.anyPeer(onOtherSide) {
		return
	}
	w, v, k := d.w, &d.steering, d.call
	if k.Key != nil {
		now := keySide{d.split.Share, labelled(d.to)}
		for _, was := range w.keySides[string(k.Key)] {
			if was.labelled == now.labelled {
				continue
			}
			w.reach("a key changed sides")
			if was.share == now.share || now.labelled != (now.share > was.share) {
				d.violate("its key went to the side %+v, and now to %+v", was, now)
			}
		}
		w.keySides[string(k.Key)] = append(w.keySides[string(k.Key)], now)
		return
	}
	if d.split != v.split {
		return
	}
	due := v.arrived[k.Service] * d.split.Share / fsm.WholeShare
	if labelled(d.to) {
		w.reach("a split sent a call to its labelled side")
		v.labelled[k.Service]++
	} else {
		v.others[k.Service]++
	}
	if v.labelled[k.Service] > due || v.others[k.Service] > v.arrived[k.Service]-due {
		d.violate("under a share of %d, the sides have had %d and %d of %d calls", d.split.Share, v.labelled[k.Service], v.others[k.Service], v.arrived[k.Service])
	}
}

func (d *dispatch) checkZone() {
	w, zone := d.w, d.call.caller.labels[names.ZoneLabel]
	if zone == "" || d.call.Key != nil || d.split != nil || !d.to.well || w.Streams > 0 || w.SlowStarts > 0 || w.Limits.InstanceBytes < 1<<20 {
		return
	}
	if d.to.Labels[names.ZoneLabel] == zone {
		w.reach("a call stayed in its zone")
	} else if d.anyPeer(func(p choice) bool { return p.hasRoom && p.Labels[names.ZoneLabel] == zone }) {
		d.violate("an instance in zone %s had room", zone)
	}
}

// checkTrickle checks that an instance which has only ever failed gets at most one call a second,
// once it has failed often beside a peer that never has.
func (d *dispatch) checkTrickle(failures []time.Duration) {
	const often = 14
	if len(failures) < often || d.to.last.client.brokenUntil != never {
		return
	}
	if !d.anyPeer(func(p choice) bool { return p.takesCalls && p.neverFailed && p.since < failures[len(failures)-often] }) {
		return
	}
	last := &d.to.lastTrial[d.call.Service]
	if *last != 0 && d.at < *last+time.Second {
		d.violate("it has failed %d times, and had a call at %v", len(failures), *last)
	}
	*last = d.at
}

func (l *leader) checkSlowStart(c *conn) {
	s := c.session
	age := l.w.now - time.Duration(s.Started.UnixNano())
	if age >= s.SlowStart {
		return
	}
	l.w.reach("an instance in its slow start had a call")
	if window := float64(c.window) * (0.1 + 0.9*float64(age)/float64(s.SlowStart)); float64(c.inFlight) >= window+1 {
		l.w.violate(missteered, "%v has %d calls at %v, which is %v into its slow start", l, c.inFlight, c, age)
	}
}
