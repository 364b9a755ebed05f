package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/router/internal/scheduler"
)

// The apps, and the services that both targets have.
const (
	firstTarget, secondTarget uint16 = 2, 3
	callerApp                 uint16 = 4

	plainService, idempotentService int16 = 1, 2

	maxPayload = 200
)

var (
	plainOffer      = fsm.Offer{Name: "once", ID: plainService}
	idempotentOffer = fsm.Offer{Name: "again", ID: idempotentService, Idempotent: true}
)

// A plan is the settings of one schedule. Each plan leaves some features out
// altogether, which makes the rest meet more often.
type plan struct {
	// RoutersOnly allows no fault that ends a session, but for a clean shutdown, and no limit that fails a call.
	RoutersOnly bool
	Kinds       []string // of faults
	Calls       int      // bursts of them
	FaultBursts float64  // the share of the bursts that faults follow
	Span        time.Duration

	// These count the target apps, the providers of each, and the calling processes.
	Targets, Providers, Callers int
	Keys                        int
	// These are the shares of the calls that have each property.
	Keyed, Idempotent, Pinned, Waiting, ShortDeadline, Cancelled float64

	// These bound the time of a frame in the network, of a handler, of a commit,
	// until a failure is detected, and until a detached session expires.
	Latency, Work, Commit, Detection, Grace time.Duration
	// Gathering bounds how long a login or a logout waits for others to share its commit.
	Gathering time.Duration

	Limits scheduler.Limits
	// Congestion is the number of undelivered frames at which a connection is congested.
	Window, Congestion         int
	MaxRecords, MaxAnswerBytes int
	FixedSn                    bool // whether later providers ask for an instance number
	SlowWrites                 bool // whether clients pause between their writes
	SoleProvider               bool // whether only the first provider of an app has the plain service

	Streams            float64 // the share of the calls that open a stream
	StreamBudget       int     // of each client
	SomeWithoutStreams bool    // whether later providers may lack the feature

	Edges     float64 // the share of the connections that an edge holds
	CopyBytes int     // the room for each such connection's requests
	NoNotices float64 // the share of the clients that lack wire.FeatureTrunks
	// RareHeartbeats has the clients behind edges send none within a schedule, as idle ones may.
	RareHeartbeats bool

	endpointPlan
	steeringPlan
}

func (w *world) newPlan() plan {
	const unlimited = 1 << 20
	p := plan{
		RoutersOnly: w.chance(0.3), FaultBursts: pick(w, 0.1, 0.3), Calls: 5 + w.IntN(25), Span: pick(w, 50*ms, 200*ms, 500*ms),
		Targets: pick(w, 1, 1, 2), Providers: 1 + w.IntN(3), Callers: 1 + w.IntN(3), Keys: pick(w, 1, 2, 5),
		Keyed: pick(w, 0, 0.5, 1), Idempotent: pick(w, 0, 0, 0.3, 1), Pinned: pick(w, 0, 0, 0.2),
		Waiting: pick(w, 0, 0.5), ShortDeadline: pick(w, 0, 0.2), Cancelled: pick(w, 0, 0.2),
		Latency: pick(w, ms, 5*ms), Work: pick(w, ms, 20*ms, 100*ms), Commit: pick(w, 2*ms, 20*ms),
		Detection: pick(w, 10*ms, 100*ms, 300*ms), Grace: pick(w, 30*ms, 300*ms),
		Limits: scheduler.Limits{
			Slots: pick(w, 2, 8, 64), Bytes: pick(w, maxPayload, unlimited), MaxPayload: maxPayload,
			InstanceBytes: pick(w, 200, unlimited, unlimited), AppBytes: unlimited, AppRate: unlimited,
		},
		Window: pick(w, 1, 2, 4, 16), Congestion: pick(w, 2, unlimited), FixedSn: w.chance(0.3), SlowWrites: w.chance(0.2),
	}
	p.SoleProvider = !p.RoutersOnly && w.chance(0.5)
	if !p.RoutersOnly && w.chance(0.3) {
		p.MaxRecords, p.MaxAnswerBytes = pick(w, 0, 4, 4, 4), pick(w, 0, 20, 20, 100)
		p.Limits.AppBytes, p.Limits.AppRate = pick(w, unlimited, 2000), pick(w, unlimited, 20)
	}
	p.Streams, p.StreamBudget = pick(w, 0, 0, 0, 0.1, 0.4), pick(w, 1, 10*maxWindow)
	p.Limits.AppStreams, p.Limits.StreamBytes = unlimited, pick(w, 8*maxPayload, unlimited, unlimited)
	p.SomeWithoutStreams = p.Streams > 0 && !p.RoutersOnly && w.chance(0.3)
	p.Edges, p.CopyBytes = pick(w, 0, 0, 0.5, 1), pick(w, 1000, unlimited, unlimited, unlimited)
	p.NoNotices, p.RareHeartbeats, p.Gathering = pick(w, 0, 0.3, 1), w.chance(0.3), pick(w, 0, 10*ms)
	w.planEndpoints(&p)
	w.planSteering(&p)
	for _, f := range faults {
		if (f.routerFault || !p.RoutersOnly) && w.chance(0.5) {
			p.Kinds = append(p.Kinds, f.name)
		}
	}
	if p.RoutersOnly && slices.Contains(p.Kinds, "deploy") {
		p.Pinned = 0 // a call for an instance that has left must fail
	}
	return p
}

// boot starts the first leader, the providers, the endpoints and the callers.
func (w *world) boot() {
	var apps []fsm.AppSpec
	for _, id := range []uint16{firstTarget, secondTarget, callerApp} {
		apps = append(apps, fsm.AppSpec{Name: fmt.Sprint("app", id), ID: id, PublicKey: make([]byte, 32), MayCall: []string{"*"}})
	}
	if _, err := w.apply(fsm.Command{PutApps: &fsm.PutApps{Apps: apps}}, 1); err != nil {
		panic(err)
	}
	if _, err := w.apply(fsm.Command{RaiseLevel: &fsm.RaiseLevel{To: fsm.MaxLevel}}, 1); err != nil {
		panic(err)
	}
	w.elect()
	w.startSplits()
	for target := range uint16(w.Targets) {
		w.start(role{app: firstTarget + target, offers: []fsm.Offer{plainOffer, idempotentOffer}, steeringRole: w.steeringRole(false)})
		for range w.Providers - 1 {
			w.join(firstTarget + target)
		}
	}
	w.startEndpoints()
	for range w.Callers {
		w.start(role{app: callerApp, endpoint: w.callerName(), noReceipts: !w.RoutersOnly && w.chance(0.3), steeringRole: w.steeringRole(false)})
	}
}

// join adds a provider, which may have only some of the services.
func (w *world) join(app uint16) {
	both := []fsm.Offer{plainOffer, idempotentOffer}
	r := role{app: app, offers: pick(w, both, both, both, both[:1], both[1:]), steeringRole: w.steeringRole(true)}
	if w.SoleProvider {
		r.offers = both[1:]
	}
	r.noStreams = w.SomeWithoutStreams && w.chance(0.7)
	if w.FixedSn {
		r.sn = uint8(100 + len(w.clients))
	}
	w.start(r)
}
