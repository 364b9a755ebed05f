package scheduler

import (
	"maps"
	"slices"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/list"
	"github.com/soe-router/soe/internal/names"
	"github.com/soe-router/soe/internal/wire"
)

// Steering narrows the providers of a service to those that may take a call. The numbered
// steering rules are under "Steering" in docs/protocol.md.
//
// The calls that may go to the same providers form a group, which has a queue of its own.
// A group never changes. Whatever bears on the rules drops the service's groups and has their
// calls placed anew, so the rules hold for the calls that wait. A service to which no rule
// applies has no groups, and a call to it only tests service.steered.
//
// Steering only chooses among providers. It has no say in where a call in doubt goes, and it
// moves a key only by ending its affinity, so the failover rules hold as they do without it.

// A waitingLine is a queue of one service, from which several instances draw.
type waitingLine struct {
	queue   fairQueue
	node    list.Node[waitingLine] // in app.lines
	service *service
	group   *group // nil for the service's own line, from which all its providers draw
}

// feeds reports whether the instance may take the line's calls.
func (l *waitingLine) feeds(in *instance) bool {
	if l.group == nil {
		return in.provides(l.service)
	}
	return slices.Contains(l.group.all, in)
}

// enqueue has a call wait in a line.
func (a *app) enqueue(c *call, l *waitingLine) {
	l.queue.push(c)
	if l.node.List() == nil {
		a.lines.PushBack(&l.node, l)
	}
}

// A side is one of the two parts into which a split divides the instances.
type side uint8

const (
	noSide side = iota
	labelledSide
	otherSide
)

// A groupKey is all that the rules need to know of a call.
type groupKey struct {
	selector string // as names.FormatLabels gives it
	side     side
	streams  bool // whether the instances without wire.FeatureStreams are left out
}

// A group is the providers that may take the calls with one groupKey.
type group struct {
	candidates                        // it is empty while its calls must wait for an instance
	zones      map[string]*candidates // the members in each zone
	// trials are the instances that would be members if they were not set aside.
	trials []*instance
	line   waitingLine
}

// maxIdleGroups is the number of a service's groups at which those without calls are dropped.
const maxIdleGroups = 256

// groupOf returns the group of a call, or nil if no provider, connected or not, matches it.
func (a *app) groupOf(c *call) *group {
	svc := c.service
	key := groupKey{selector: c.selector, side: a.sideOf(c), streams: c.opens() && !c.keyed && svc.partlyWithoutStreams()}
	if g := svc.groups[key]; g != nil {
		return g
	}
	matching := filter(svc.providers, key.matcher())
	if len(matching) == 0 {
		return nil
	}
	g := &group{zones: map[string]*candidates{}}
	g.line = waitingLine{service: svc, group: g}
	for _, in := range a.eligible(matching, svc, key.side, nil) {
		g.add(in)
		if zone := in.profile.labels[names.ZoneLabel]; zone != "" {
			if g.zones[zone] == nil {
				g.zones[zone] = new(candidates)
			}
			g.zones[zone].add(in)
		}
	}
	g.trials = filter(matching, func(in *instance) bool {
		return in.isAside(svc) && slices.Contains(a.eligible(matching, svc, key.side, in), in)
	})
	if len(svc.groups) >= maxIdleGroups {
		maps.DeleteFunc(svc.groups, func(_ groupKey, g *group) bool { return g.line.queue.empty() })
	}
	if svc.groups == nil {
		svc.groups = map[groupKey]*group{}
	}
	svc.groups[key] = g
	return g
}

// matcher returns the test of whether an instance could ever take the group's calls (steering rule 1).
func (k groupKey) matcher() func(*instance) bool {
	var selected map[string]string
	if k.selector != "" {
		selected, _ = names.ParseLabels(k.selector) // it was checked when the call came
	}
	return func(in *instance) bool {
		for name, value := range selected {
			if in.profile.labels[name] != value {
				return false
			}
		}
		return !k.streams || !in.noStreams
	}
}

// eligible returns those of the matching providers that may take calls now. The
// instance onTrial, unless it is nil, is treated as if it were not set aside.
func (a *app) eligible(matching []*instance, svc *service, wanted side, onTrial *instance) []*instance {
	well := filter(matching, func(in *instance) bool { return in.present() && (in == onTrial || !in.isAside(svc)) })
	holdsOffStandbys := func(in *instance) bool { return !in.profile.standby && in.profile.resuming }
	standbysWait := slices.ContainsFunc(matching, holdsOffStandbys)
	mayServe := func(in *instance) bool { return !in.profile.standby || !standbysWait }

	chosen := filter(well, func(in *instance) bool { return !in.profile.standby })
	if len(chosen) == 0 {
		chosen = filter(well, mayServe) // steering rule 3
	}
	if len(chosen) == 0 {
		chosen = filter(filter(matching, (*instance).accepting), mayServe) // never all are aside (steering rule 2)
	}
	if onSide := filter(chosen, func(in *instance) bool { return a.sideOfInstance(in) == wanted }); len(onSide) > 0 {
		chosen = onSide // steering rule 4
	}
	return filter(chosen, (*instance).accepting)
}

func filter(instances []*instance, keep func(*instance) bool) []*instance {
	return slices.DeleteFunc(slices.Clone(instances), func(in *instance) bool { return !keep(in) })
}

// sideOf returns the side of the split that a call belongs to. A call keeps it until the split
// changes, so that one which waits for a slow side is not given a second chance at the other.
func (a *app) sideOf(c *call) side {
	switch {
	case a.split == nil || c.selector != "":
		return noSide
	case c.split == a.split:
		return c.side
	}
	// A key has a fixed position, so a larger share only adds keys. The other calls step through
	// the positions by the share, which puts exactly that share of them below it.
	var position int
	if svc := c.service; c.keyed {
		position = int(mix(c.key) % fsm.WholeShare)
	} else {
		svc.splitPosition = (svc.splitPosition + a.split.Share) % fsm.WholeShare
		position = svc.splitPosition
	}
	c.split, c.side = a.split, otherSide
	if position < a.split.Share {
		c.side = labelledSide
	}
	return c.side
}

func (a *app) sideOfInstance(in *instance) side {
	if a.split != nil && in.profile.labels[a.split.Label] == a.split.Value {
		return labelledSide
	}
	return otherSide
}

// setSplit takes over the app's split, which may be nil.
func (a *app) setSplit(split *fsm.Split) {
	if split == a.split || split != nil && a.split != nil && *split == *a.split {
		return
	}
	a.split = split
	for _, svc := range a.servicesByID() {
		svc.splitPosition = 0
		a.regroup(svc)
	}
}

// regroup follows a change that bears on which of the service's providers may take a call.
// It sends nothing, so it is safe in the middle of any other work.
func (a *app) regroup(svc *service) {
	wasSteered := svc.steered || len(svc.groups) > 0
	svc.steered = a.split != nil || slices.ContainsFunc(svc.providers, func(in *instance) bool { return in.needsSteering(svc) })
	if !wasSteered && !svc.steered {
		return
	}
	svc.groups = nil
	for l := range a.lines.All {
		if l.service == svc {
			l.queue.drainTo(&a.ready)
			l.node.Remove()
		}
	}
	for _, in := range svc.providers {
		in.queue.drainTo(&a.ready) // the keys that wait for it may now belong elsewhere
	}
	a.ready.TakeAll(&a.unroutable)
}

// placeSteered is placeAtInstance for a call to which a rule may apply, and that names no instance.
func (a *app) placeSteered(b Batch, c *call) {
	g := a.groupOf(c)
	switch {
	case g == nil:
		a.placeUnmatched(b, c)
		return
	case c.keyed:
		a.placePinned(b, c, g)
		return
	}
	in := g.startTrial(b, c, anyInstance)
	if in == nil && g.line.queue.empty() {
		in = g.choose(c.caller.zone)
	}
	if in == nil {
		a.enqueue(c, &g.line)
	} else {
		a.dispatch(b, c, in)
	}
}

// choose returns the member that should get a call from the zone, or nil if none has room.
func (g *group) choose(zone string) *instance {
	if near := g.zones[zone]; near != nil {
		// Streams count against the room here, or they would never leave their zone (steering rule 5).
		if in := near.choose(); in != nil && in.load() < int64(in.window) {
			return in
		}
	}
	return g.candidates.choose()
}

// instanceForKey returns the instance for a call whose key is at none, or nil if it must wait.
func (g *group) instanceForKey(b Batch, c *call) *instance {
	member := g.chooseForKey(c.key)
	ownsKey := func(in *instance) bool {
		return member == nil || rendezvous([]*instance{member, in}, c.key) == in
	}
	if in := g.startTrial(b, c, ownsKey); in != nil {
		return in
	}
	return member
}

// placeUnmatched deals with a call whose service has no provider that matches it.
func (a *app) placeUnmatched(b Batch, c *call) {
	selectsNone := c.selector != "" && !slices.ContainsFunc(c.service.providers, groupKey{selector: c.selector}.matcher())
	switch {
	case len(c.service.providers) == 0, selectsNone && c.waits() && !c.isMessage():
		a.unroutable.PushBack(&c.node, c)
	case !selectsNone:
		a.failWithoutStreams(b, c)
	default:
		err := wire.Errorf(wire.CodeNotFound, "no instance of app %q that provides the service has the labels %s", a.name, c.selector)
		// A message that waited would hold up its mailbox. As one that may have run, this
		// counts as a failed attempt, so the message is parked in the end.
		err.MaybeRan = c.isMessage()
		a.fail(b, c, err)
	}
}

// takeSelector takes the wire.SelectHeader off a request's headers. It returns the selector
// as names.FormatLabels gives it, or "" if there is none, or else why the request must be refused.
func (s *Scheduler) takeSelector(h wire.Header, e *wire.Envelope) (string, *wire.Error) {
	value, rest, found := wire.CutSelector(e.Headers)
	if !found {
		return "", nil
	}
	labels, err := names.ParseLabels(string(value))
	if err == nil {
		err = names.CheckSelector(labels)
	}
	switch {
	case err != nil:
		return "", wire.Errorf(wire.CodeBadRequest, "the header %s: %v", wire.SelectHeader, err)
	case h.ToSn != 0 || len(e.Endpoint) > 0:
		return "", wire.Errorf(wire.CodeBadRequest, "a call that selects instances by label cannot name an instance or an endpoint")
	case s.state.Load() != nil && s.state.Load().Level() < fsm.Level1:
		return "", wire.Errorf(wire.CodeUnavailable, "labels work once every node of the cluster has been upgraded")
	}
	e.Headers = rest
	return names.FormatLabels(labels), nil
}
