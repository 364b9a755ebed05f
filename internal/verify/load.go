package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/tempapp"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// burstSize is how many calls a keyed caller has in flight. A keyed caller is one
	// that uses an order key.
	burstSize = 8
	// maxKeyedCallers is small, because each needs a connection of its own: Flush covers
	// a whole client.
	maxKeyedCallers = 16
	// sharedConnections is how many connections the other callers share.
	sharedConnections = 4
	// removalTimeout is how long to wait for a leader, in order to remove the apps.
	removalTimeout = 30 * time.Second
	// pollInterval is how often a wait for progress looks at the checker.
	pollInterval = 5 * time.Millisecond
)

// Options configure a load. A zero field takes its default.
type Options struct {
	// Callers defaults to 32. A quarter of them, up to 16, send bursts with an order
	// key.
	Callers int
	// Providers defaults to 3.
	Providers int
	// Endpoints is how many endpoints are also called, each in bursts by another endpoint.
	// They log in after Start has returned, as soon as the cluster has endpoints.
	Endpoints int
	// Idempotent lets the router run a call again if its provider is lost.
	Idempotent bool
	// NoPosts leaves the mailbox out. SettleMail must then not be called.
	NoPosts bool
	// Deadline is each call's timeout, and the longest that a stream may stall. It defaults to a minute.
	Deadline time.Duration
	// Pause is how long a caller rests after each call or burst, and a streamer
	// after each read.
	Pause time.Duration
	// MinGap is the shortest gap that is a finding. It defaults to 100 ms.
	MinGap time.Duration
	// OnFinding, if set, is called with each finding, one at a time. All calls wait
	// until it returns.
	OnFinding func(Finding)
}

// A Load is a set of running providers, callers, posters and streamers, under two temporary apps.
type Load struct {
	*Checker
	options   Options
	apps      *tempapp.Set
	provider  client.Config
	caller    client.Config
	clients   []*client.Client // the providers, and then the callers' connections
	endpoints []*client.Client // guarded by Checker.mu

	callCtx     context.Context // ends the calls in flight and the streams
	cancelCalls context.CancelFunc
	running     context.Context // its end tells the workers to start nothing new
	stopWorkers context.CancelFunc
	posting     sync.RWMutex // read-locked for each burst of posts, and locked to pause them all
	workers     sync.WaitGroup
}

// Start loads the cluster that cluster is connected to, and that cfg describes.
// The context bounds only the start. After an error nothing is left to stop.
func Start(ctx context.Context, cluster *admin.Client, cfg admin.Config, o Options) (*Load, error) {
	o.Callers, o.Providers = cmp.Or(o.Callers, 32), cmp.Or(o.Providers, 3)
	cfg.Timeout = cmp.Or(o.Deadline, time.Minute)
	l := &Load{
		Checker: newChecker(o.Callers+o.Endpoints, cmp.Or(o.MinGap, 100*time.Millisecond), o.OnFinding),
		options: o, apps: tempapp.New(cluster, cfg, "verify"),
	}

	for i := range o.Endpoints {
		l.callers[o.Callers+i].toEndpoint = true
	}
	l.callCtx, l.cancelCalls = context.WithCancel(context.Background())
	l.running, l.stopWorkers = context.WithCancel(l.callCtx)
	keyed := min((o.Callers+3)/4, maxKeyedCallers)
	conns, err := l.logIn(ctx, keyed+min(o.Callers-keyed, sharedConnections))
	if err == nil {
		err = setBackoff(ctx, cluster, l.provider.App)
	}
	if err == nil {
		err = l.startStreams(ctx, conns)
	}
	if err != nil {
		return nil, errors.Join(err, l.cleanUp(context.WithoutCancel(ctx)))
	}
	l.started, l.lastSuccess = time.Now(), time.Now()
	own, shared := conns[:keyed], conns[keyed:]
	for i := range o.Callers {
		if i < keyed {
			l.repeat(func() error { return l.sendBurst(own[i], l.provider.App, uint32(i)) })
		} else {
			l.repeat(func() error { return l.call(shared[i%len(shared)], l.provider.App, uint32(i)) })
		}
	}
	l.startEndpoints()
	if o.NoPosts {
		return l, nil
	}
	for i := range posterCount {
		l.repeat(func() error { return l.postBurst(conns[i%len(conns)], uint32(i)) })
	}
	return l, nil
}

// logIn starts the providers, and returns connections for callers.
func (l *Load) logIn(ctx context.Context, connections int) (_ []*client.Client, err error) {
	l.provider, err = l.apps.Add(ctx, "provider")
	if err != nil {
		return nil, err
	}
	l.caller, err = l.apps.Add(ctx, "caller", l.provider.App)
	if err != nil {
		return nil, err
	}
	// All clients dial at once, or the round trips to a distant cluster would add up.
	l.clients = make([]*client.Client, l.options.Providers+connections)
	errs := make([]error, len(l.clients))
	var dialing sync.WaitGroup
	for i := range l.clients {
		cfg := l.caller
		if i < l.options.Providers {
			cfg = l.provider
			cfg.Services = Services(l.options.Idempotent, func(payload []byte) { l.Ran(uint8(i+1), payload) })
			cfg.Services.Handle(mailService, l.handleMail)
		}
		dialing.Go(func() { l.clients[i], errs[i] = client.Dial(ctx, cfg) })
	}
	dialing.Wait()
	if err := cmp.Or(errs...); err != nil {
		l.clients = slices.DeleteFunc(l.clients, func(c *client.Client) bool { return c == nil })
		return nil, err
	}
	return l.clients[l.options.Providers:], nil
}

// repeat starts a worker that runs step until the load stops.
func (l *Load) repeat(step func() error) {
	l.workers.Go(func() {
		for l.running.Err() == nil {
			pause := l.options.Pause
			if step() != nil {
				pause += 10 * time.Millisecond // A call that fails at once must not make its caller spin.
			}
			time.Sleep(pause)
		}
	})
}

// call makes one call and records its outcome.
func (l *Load) call(conn *client.Client, address string, caller uint32, options ...client.CallOption) error {
	id := l.begin(caller)
	answer, err := conn.Call(l.callCtx, address, service, id.payload(), options...)
	l.answered(id, answer, err)
	return err
}

// sendBurst sends one-way messages and then a call, all with one order key. It uses
// messages because concurrent calls would have no known order of sending.
func (l *Load) sendBurst(conn *client.Client, address string, caller uint32) error {
	key := client.OrderKey(fmt.Sprint("caller-", caller))
	var sent []callID
	for range burstSize - 1 {
		id := l.begin(caller)
		if err := conn.Send(l.callCtx, address, service, id.payload(), key); err != nil {
			l.answered(id, nil, err)
			break
		}
		sent = append(sent, id)
	}
	err := l.call(conn, address, caller, key)
	l.flushed(sent, conn.Flush(l.callCtx))
	return err
}

// Provider returns a configuration that logs in as the providers' app, for running
// another provider elsewhere.
func (l *Load) Provider() client.Config { return l.provider }

// Clients returns the providers and the callers' connections.
func (l *Load) Clients() []*client.Client { return slices.Clone(l.clients) }

// Settle waits until the calls now in flight have ended, each caller has made more, and
// each busy stream has carried more bytes.
func (l *Load) Settle(ctx context.Context) error {
	callsPassed, streamsPassed := l.checkpoint(), l.streamCheckpoint()
	if !poll(ctx, callsPassed) {
		return fmt.Errorf("some callers make no progress: %w", context.Cause(ctx))
	}
	if !poll(ctx, streamsPassed) {
		return fmt.Errorf("some streams make no progress: %w", context.Cause(ctx))
	}
	return nil
}

// poll waits until done returns true, and returns false if ctx ends first.
func poll(ctx context.Context, done func() bool) bool {
	for !done() {
		if !wait.Sleep(ctx, pollInterval) {
			return false
		}
	}
	return true
}

// Stop waits for the calls in flight, ends the streams and removes the apps. If ctx ends
// first, those calls and streams count as lost. The report is complete even with an error.
func (l *Load) Stop(ctx context.Context) (Report, error) {
	l.stopWorkers()
	defer context.AfterFunc(ctx, l.cancelCalls)()
	l.workers.Wait()
	l.mu.Lock()
	// The callers' own pause does not count as a gap.
	if now := time.Now(); now.Sub(l.lastSuccess) > l.options.Pause+l.minGap {
		l.endGap(now)
	}
	l.mu.Unlock()
	l.drainMail()
	return l.Report(), l.cleanUp(ctx)
}

// cleanUp closes the clients and removes the apps.
func (l *Load) cleanUp(ctx context.Context) error {
	l.cancelCalls()
	l.workers.Wait()
	var closing sync.WaitGroup
	for _, conn := range slices.Concat(l.clients, l.endpoints) {
		closing.Go(func() { _ = conn.Close() }) // Removing its app ends the session in any case.
	}
	closing.Wait()
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	return l.apps.Remove(ctx)
}
