package simulation

import (
	"fmt"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
)

// An endpointPlan is the part of a plan that is about endpoints. They belong to the first
// target app, beside its instances.
type endpointPlan struct {
	Endpoints int // how many names there are
	// These are the shares of the calls that name an endpoint, and of those that are broadcasts.
	Named, Broadcasts float64
	Several           float64 // the share of the names that may have several logins
}

// endpointStates are the states that schedules with endpoints must reach.
var endpointStates = []string{
	"a session ended: replaced",
	"one change ended a session and started several",
	"a narrowed key met a failover",
	"a call failed: offline",
	"a call waited for an endpoint to come online",
	"a resent call ran at an endpoint after another had left",
	"a call to an endpoint was in doubt",
	"an endpoint left cleanly",
	"a departure counted for the calls of earlier terms",
	"a provider learned the name of its caller",
	"a broadcast reached several logins of a name",
	"a later leader answered a broadcast",
	"a broadcast's result: deadline",
	"a broadcast's result: offline",
	"a broadcast's result: outcome_unknown",
}

// An address is an app, or one of its endpoints.
type address struct {
	app      uint16
	endpoint string
}

func (k *call) address() address { return address{k.App, string(k.Endpoint)} }

// planEndpoints gives some plans endpoints.
func (w *world) planEndpoints(p *plan) {
	if !w.chance(0.4) {
		return
	}
	p.endpointPlan = endpointPlan{
		Endpoints: 2 + w.IntN(2), Named: pick(w, 0.5, 1), Broadcasts: pick(w, 0, 0, 0.3, 0.7), Several: pick(w, 0, 0, 0.5),
	}
	p.Limits.MaxPayload = 20 * maxPayload // which holds the results of a broadcast
	p.Limits.FanOutPerTick = pick(w, 0, 1, 2)
	if !p.RoutersOnly {
		p.Limits.AskedEndpoints = pick(w, 0, 1)
	}
}

// startEndpoints starts one or two processes for each name. The last name may come late.
func (w *world) startEndpoints() {
	for i := range w.Endpoints {
		r := role{app: firstTarget, endpoint: endpointName(i), several: w.chance(w.Several), offers: []fsm.Offer{plainOffer, idempotentOffer}}
		w.several[r.endpoint] = r.several
		if i == w.Endpoints-1 && w.chance(0.3) {
			w.wasOffline[r.endpoint] = true
			w.after(100*ms+w.upTo(w.Span), func() { w.start(r) })
			continue
		}
		w.start(r)
		if r.several {
			w.start(r)
		}
	}
}

func endpointName(i int) string { return fmt.Sprint("e", i) }

// callerName returns the name that a calling process logs in under, which is often none.
func (w *world) callerName() string {
	if w.Endpoints > 0 && w.chance(0.5) {
		return fmt.Sprint("c", len(w.clients))
	}
	return ""
}

// isEndpoint reports whether the process is a target of named calls.
func (r role) isEndpoint() bool { return r.endpoint != "" && r.offers != nil }

// nameEndpoint makes a new call one for an endpoint, or a broadcast.
func (c *client) nameEndpoint(k *call) {
	w := c.w
	k.App, k.Endpoint = firstTarget, []byte(endpointName(w.IntN(w.Endpoints)))
	// A provider that shuts down would wait for its call to itself, or to another that does.
	k.shortDeadline = k.shortDeadline || c.offers != nil
	if w.chance(w.Broadcasts) {
		k.Sn, k.Key = wire.EveryLogin, nil
		k.Endpoint = pick(w, k.Endpoint, []byte("*"), []byte("*"))
	}
	k.wasOffline = !w.state.Snapshot().Endpoint(firstTarget, string(k.Endpoint)).Online()
}

// anyEndpoint returns a living process of an endpoint, the victim if it is one, or nil.
func (w *world) anyEndpoint(victim *client) *client {
	if victim.isEndpoint() {
		return victim
	}
	return w.anyClient(func(c *client) bool { return c.isEndpoint() })
}

// loginAgain starts a second process under an endpoint's name.
func (w *world) loginAgain(victim *client) {
	if c := w.anyEndpoint(victim); c != nil {
		w.start(c.role)
	}
}

// reboot has an endpoint shut down cleanly. It comes back once it has logged out.
func (w *world) reboot(victim *client) {
	if c := w.anyEndpoint(victim); c != nil && !c.leaving {
		w.log(c, "shuts down")
		c.leaving = true
		c.setWindow(0)
	}
}

// restartEndpoint starts the endpoint of a process that has ended by itself, unless it
// has another by then. So a call that waits for a name never waits for ever.
func (c *client) restartEndpoint() {
	w := c.w
	w.after(w.spread(w.Grace), func() {
		if w.anyClient(func(other *client) bool { return other.endpoint == c.endpoint && !other.leaving }) == nil {
			w.start(c.role)
		}
	})
}

// refusalOfResume returns the code for a client whose session has ended.
func (l *leader) refusalOfResume(r role) string {
	newer := l.find(func(s *session) bool { return s.Endpoint == r.endpoint })
	if r.isEndpoint() && !r.several && newer != nil {
		return wire.CodeReplaced
	}
	return wire.CodeSessionExpired
}

// advanceEpochIfDue begins the epoch under which the departures of endpoints are recorded.
func (l *leader) advanceEpochIfDue() {
	if l.w.state.Snapshot().EpochDue() && l == l.w.leader() && l.w.chance(0.5) {
		l.commit(fsm.Command{AdvanceEpoch: &fsm.AdvanceEpoch{}}, func(fsm.Result, error) {})
	}
}

// noteDepartures records, as a change is committed, whose calls it gives cause to fail.
func (w *world) noteDepartures(change *fsm.Change) {
	for _, ending := range change.Ended {
		s := ending.Session
		if len(s.Services) == 0 {
			continue
		}
		w.departed[address{s.AppID, s.Endpoint}] = true
		if s.Endpoint != "" && !change.State.Endpoint(s.AppID, s.Endpoint).Online() {
			w.wasOffline[s.Endpoint] = true
		}
		if s.Endpoint != "" && ending.Drained {
			w.reach("an endpoint left cleanly")
		}
	}
}

// isTarget reports whether the call may run in the process.
func (k *call) isTarget(c *client) bool {
	switch {
	case !c.serves(k.App, k.Service):
		return false
	case len(k.Endpoint) > 0:
		return c.endpoint == string(k.Endpoint) || c.endpoint != "" && string(k.Endpoint) == "*"
	}
	return c.endpoint == "" && (k.Sn == 0 || k.Sn == c.instance)
}

// checkNames checks what a run is told of the calling endpoint, and notes the states that it shows.
func (w *world) checkNames(k *call, by *client, h wire.Header, calling []byte) {
	want := k.caller.endpoint
	if by.noStreams {
		want = "" // it lacks wire.FeatureEndpoints too
	}
	if string(calling) != want {
		w.violate(mixUp, "%v got call %v as from the endpoint %q", by, k, calling)
	}
	if want != "" {
		w.reach("a provider learned the name of its caller")
	}
	if by.endpoint == "" || k.isBroadcast() {
		return
	}
	if k.wasOffline {
		w.reach("a call waited for an endpoint to come online")
	}
	otherLeft := slices.ContainsFunc(w.clients, func(c *client) bool {
		return c.isEndpoint() && c.endpoint != by.endpoint && w.departed[address{firstTarget, c.endpoint}]
	})
	if otherLeft && h.Flags&wire.FlagRetry != 0 {
		w.reach("a resent call ran at an endpoint after another had left")
	}
}

// expectedDoubt reports whether the schedule has a cause for the router's outcome_unknown.
// Only a departure at the call's own address is one: that of another endpoint is not, nor
// is an instance's for an endpoint or an endpoint's for an instance.
func (w *world) expectedDoubt(k *call) bool {
	if len(k.Endpoint) > 0 {
		w.reach("a call to an endpoint was in doubt")
	}
	// The router never gives this error for an idempotent service (failover rule 8). But
	// without a provider it may not know that it is one, and only a keyed call waits to learn.
	undeclared := k.Key == nil && (len(k.Endpoint) > 0 || w.reached[unoffered])
	return w.departed[k.address()] && (!k.idempotent() || undeclared)
}
