//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/test/conformance/protocol"
)

const (
	// loadRounds is how many leaders are killed.
	loadRounds = 3
	// loadSteps is how many steps each flow takes in a round, and loadBurst how many calls or messages a step has.
	loadSteps, loadBurst = 6, 4
)

// loadCheck has every driver's client call every other's, and itself, while leaders are killed.
var loadCheck = check{name: "load/leaders-killed", roles: []role{""}, stage: underLoad, run: nothingIsLostUnderLoad}

// runLoad runs one trial for all the jobs, which then share its outcome.
func (s *suite) runLoad(start func() *cluster, jobs []job) {
	if len(jobs) == 0 {
		return
	}
	c := start()
	c.StartAll()
	shared := s.try(c, jobs[0], func(t *trial) {
		for _, j := range jobs {
			t.drivers = append(t.drivers, j.subject)
		}
		if len(jobs) == 1 {
			t.drivers = append(t.drivers, s.reference)
		}
	})
	s.progress.record(jobs[0], shared)
	for _, j := range jobs[1:] {
		s.progress.record(j, result{outcome: shared.outcome})
	}
}

// A runLog has what the handlers have run. A payload is "FLOW/NUMBER".
type runLog struct {
	mu   sync.Mutex // guards runs
	runs map[string][]string
}

func (l *runLog) add(payload string) {
	name, _, _ := strings.Cut(payload, "/")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs[name] = append(l.runs[name], payload)
}

func (l *runLog) of(name string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.runs[name])
}

// compareRuns says how the runs of a flow differ from what was sent, or returns nil.
func compareRuns(sent, runs []string, ordered bool) error {
	for i, payload := range runs {
		if slices.Contains(runs[:i], payload) {
			return fmt.Errorf("%s was repeated", payload)
		}
		if !slices.Contains(sent, payload) {
			return fmt.Errorf("%s was never sent", payload)
		}
	}
	for _, payload := range sent {
		if !slices.Contains(runs, payload) {
			return fmt.Errorf("%s was lost", payload)
		}
	}
	for i, payload := range runs {
		if ordered && payload != sent[i] {
			return fmt.Errorf("%s ran out of order", payload)
		}
	}
	return nil
}

// A flow is one kind of work from one client to another.
type flow struct {
	name    string
	ordered bool
	// step does some work, and returns when that has ended.
	step func(f *flow)
	// sent has the payloads so far.
	sent []string
}

// next returns the payloads of a step.
func (f *flow) next() []string {
	payloads := numbered(f.name+"/", len(f.sent), loadBurst)
	f.sent = append(f.sent, payloads...)
	return payloads
}

// A participant is one driver's clients. The instance also makes the calls, and endpoint may be nil.
type participant struct {
	name               string
	instance, endpoint *client
}

// flowsBetween returns the kinds of work that both participants support.
func flowsBetween(from, to participant, random *rand.Rand) (flows []*flow) {
	caller := from.instance
	add := func(kind, feature string, ordered bool, step func(*flow)) {
		if caller.driver.has(feature) && (feature == protocol.Send || to.instance.driver.has(feature)) {
			flows = append(flows, &flow{name: fmt.Sprintf("%s from %s to %s", kind, from.name, to.name), ordered: ordered, step: step})
		}
	}
	callAll := func(f *flow, address string) {
		var calls []*pending
		for _, payload := range f.next() {
			calls = append(calls, caller.start(command{Op: "call", App: address, Payload: payload}))
		}
		allAnswered(calls)
	}
	add("calls", "", false, func(f *flow) { callAll(f, to.instance.address) })
	add("endpoint calls", protocol.Endpoints, false, func(f *flow) { callAll(f, to.endpoint.address) })
	add("keyed calls", "", true, func(f *flow) {
		var calls []*pending
		for _, payload := range f.next() {
			call, _ := caller.sends(command{App: to.instance.address, Payload: payload, Key: f.name})
			calls = append(calls, call)
		}
		allAnswered(calls)
	})
	add("messages", protocol.Send, true, func(f *flow) {
		caller.do(command{Op: "send", App: to.instance.address, Payloads: f.next(), Key: f.name})
	})
	add("posts", protocol.Posts, true, func(f *flow) {
		for _, payload := range f.next() {
			caller.do(command{Op: "post", App: to.instance.address, Payload: payload, Key: f.name})
		}
	})
	if caller.driver.has(protocol.Streams) && to.instance.driver.has(protocol.Streams) {
		near, far := openStream(caller, to.instance)
		sizes := rand.New(rand.NewPCG(random.Uint64(), 0))
		add("stream", protocol.Streams, true, func(*flow) {
			data := letters(1 + sizes.IntN(100_000))
			writes := []*pending{near.start(command{Op: "write", Data: data}), far.start(command{Op: "write", Data: data})}
			far.reads(data)
			near.reads(data)
			for _, write := range writes {
				write.succeeds()
			}
		})
	}
	return flows
}

// serve records and answers the client's requests until ctx ends.
func (c *client) serve(ctx context.Context, runs *runLog) {
	for {
		select {
		case event := <-c.events["request"]:
			runs.add(event.Payload)
			c.start(command{Op: "answer", Request: event.Request, Payload: answerTo(event.Payload)})
		case <-ctx.Done():
			return
		}
	}
}

// addParticipant connects a driver's clients, as an app of their own.
func (t *trial) addParticipant(d *driver, number int) participant {
	p := participant{name: fmt.Sprint(d.ready.Name, "-", number)}
	settings := command{App: fmt.Sprint(t.providerApp, "-", number), HeartbeatMS: 2 * faultHeartbeatMS}
	t.putApps([]string{"*"}, settings.App)
	p.instance = t.newClient(d, asProvider, settings).connect()
	if d.has(protocol.Endpoints) {
		settings.App = "ann@" + settings.App
		p.endpoint = t.newClient(d, asProvider, settings).connect()
	}
	return p
}

func nothingIsLostUnderLoad(t *trial) {
	t.Logf("-seed %d", t.seed)
	random := rand.New(rand.NewPCG(t.seed, 0))
	var participants []participant
	for i, d := range t.drivers {
		participants = append(participants, t.addParticipant(d, i+1))
	}
	var flows []*flow
	for _, from := range participants {
		for _, to := range participants {
			flows = append(flows, flowsBetween(from, to, random)...)
		}
	}
	runs := &runLog{runs: map[string][]string{}}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	defer serving.Wait()
	defer cancel()
	for _, c := range t.clients {
		serving.Go(func() { c.serve(ctx, runs) })
	}

	for round := 0; round < loadRounds && !t.Failed(); round++ {
		t.runRound(flows, random)
	}
	if t.Failed() {
		return
	}
	// The last posts may have yet to be delivered.
	delivered, cancelWait := t.waitContext(t.reference, "the last deliveries")
	defer cancelWait()
	for _, f := range flows {
		for len(runs.of(f.name)) < len(f.sent) && delivered.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		if err := compareRuns(f.sent, runs.of(f.name), f.ordered); err != nil {
			t.Errorf("%v", err)
		}
	}
	t.requireOneSessionEach()
}

// runRound has each flow take its steps. In the middle of those it kills the leader, and cuts one client's link.
func (t *trial) runRound(flows []*flow, random *rand.Rand) {
	t.cluster.StartAll()
	leader, victim := t.cluster.Leader(), t.clients[random.IntN(len(t.clients))]
	total := len(flows) * loadSteps
	killAt, cutAt := int64(total/10+random.IntN(total/2)), int64(1+random.IntN(total))
	var steps atomic.Int64
	var running sync.WaitGroup
	for _, f := range flows {
		running.Go(func() {
			for range loadSteps {
				step := steps.Add(1)
				if step == killAt {
					leader.Kill()
				}
				if step == cutAt {
					victim.link.Cut()
				}
				f.step(f)
			}
		})
	}
	running.Wait()
}
