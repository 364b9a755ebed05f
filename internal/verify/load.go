package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/internal/tempapp"
)

const (
	// burst is how many calls a keyed caller has in flight.
	burst = 8
	// Each keyed caller needs a connection, because Flush covers a whole client.
	maxKeyed = 16
	// The other callers share these.
	sharedConnections = 4
	// removalTime is how long a leader is waited for, to remove the apps.
	removalTime = 30 * time.Second
)

// Options shape a load. A zero field has the default that it names.
type Options struct {
	// Callers is 32. A quarter of them, up to 16, send bursts with an order key.
	Callers int
	// Providers is 3.
	Providers  int
	Idempotent bool
	// Deadline is each call's: a minute.
	Deadline time.Duration
	// Pause is how long a caller rests after each call or burst.
	Pause time.Duration
	// MinGap is the shortest gap that is a finding: 100 ms.
	MinGap time.Duration
	// OnFinding, if set, is told each finding, one at a time. Calls wait for it.
	OnFinding func(Finding)
}

// A Load is providers, callers and posters at work, under two temporary apps.
type Load struct {
	*Checker
	options  Options
	apps     *tempapp.Set
	provider client.Config
	clients  []*client.Client

	calling  context.Context
	giveUp   context.CancelFunc
	stopping atomic.Bool
	posting  sync.RWMutex // held to keep the posters still
	running  sync.WaitGroup
}

// Start loads the cluster that cluster is connected to, and that cfg describes.
// The context bounds only the start. After an error nothing is left to stop.
func Start(ctx context.Context, cluster *admin.Client, cfg admin.Config, o Options) (*Load, error) {
	o.Callers, o.Providers = cmp.Or(o.Callers, 32), cmp.Or(o.Providers, 3)
	cfg.Timeout = cmp.Or(o.Deadline, time.Minute)
	l := &Load{
		Checker: newChecker(o.Callers, cmp.Or(o.MinGap, 100*time.Millisecond), o.OnFinding),
		options: o, apps: tempapp.New(cluster, cfg, "verify"),
	}
	l.streams = make([]stream, posters)
	l.calling, l.giveUp = context.WithCancel(context.Background())
	keyed := min((o.Callers+3)/4, maxKeyed)
	conns, err := l.logIn(ctx, keyed+min(o.Callers-keyed, sharedConnections))
	if err == nil {
		err = setBackoff(ctx, cluster, l.provider.App)
	}
	if err != nil {
		return nil, errors.Join(err, l.cleanUp(context.WithoutCancel(ctx)))
	}
	l.started, l.lastSuccess = time.Now(), time.Now()
	own, shared := conns[:keyed], conns[keyed:]
	for i := range o.Callers {
		if i < keyed {
			l.repeat(func() error { return l.sendBurst(own[i], uint32(i)) })
		} else {
			l.repeat(func() error { return l.call(shared[i%len(shared)], uint32(i)) })
		}
	}
	for i := range posters {
		l.repeat(func() error { return l.postBurst(conns[i%len(conns)], uint32(i)) })
	}
	return l, nil
}

// logIn starts the providers, and returns connections for callers.
func (l *Load) logIn(ctx context.Context, connections int) (_ []*client.Client, err error) {
	if l.provider, err = l.apps.Add(ctx, "provider"); err != nil {
		return nil, err
	}
	caller, err := l.apps.Add(ctx, "caller", l.provider.App)
	if err != nil {
		return nil, err
	}
	// All at once, or the round trips to a distant cluster would add up.
	l.clients = make([]*client.Client, l.options.Providers+connections)
	errs := make([]error, len(l.clients))
	var dialing sync.WaitGroup
	for i := range l.clients {
		cfg := caller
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

func (l *Load) repeat(step func() error) {
	l.running.Go(func() {
		for !l.stopping.Load() {
			pause := l.options.Pause
			if step() != nil {
				pause += 10 * time.Millisecond // a call that fails at once must not spin
			}
			time.Sleep(pause)
		}
	})
}

func (l *Load) call(conn *client.Client, caller uint32, options ...client.CallOption) error {
	id := l.begin(caller)
	answer, err := conn.Call(l.calling, l.provider.App, service, id.payload(), options...)
	l.answered(id, answer, err)
	return err
}

// sendBurst uses messages, since concurrent calls have no known order of sending.
func (l *Load) sendBurst(conn *client.Client, caller uint32) error {
	key := client.OrderKey(fmt.Sprint("caller-", caller))
	var sent []callID
	for range burst - 1 {
		id := l.begin(caller)
		if err := conn.Send(l.calling, l.provider.App, service, id.payload(), key); err != nil {
			l.answered(id, nil, err)
			break
		}
		sent = append(sent, id)
	}
	err := l.call(conn, caller, key)
	l.flushed(sent, conn.Flush(l.calling))
	return err
}

// Provider returns what logs in as the providers' app, for one more elsewhere.
func (l *Load) Provider() client.Config { return l.provider }

// Clients returns the providers and the callers' connections.
func (l *Load) Clients() []*client.Client { return slices.Clone(l.clients) }

// Settle waits until the calls now in flight have ended, and each caller has made more.
func (l *Load) Settle(ctx context.Context) error {
	for passed := l.mark(); !passed(); {
		select {
		case <-ctx.Done():
			return fmt.Errorf("some callers make no progress: %w", context.Cause(ctx))
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Stop waits for the calls in flight and removes the apps. If ctx ends first,
// those calls are lost. The report is whole also with an error.
func (l *Load) Stop(ctx context.Context) (Report, error) {
	l.stopping.Store(true)
	defer context.AfterFunc(ctx, l.giveUp)()
	l.running.Wait()
	l.mu.Lock()
	// Callers that rest are no gap.
	if now := time.Now(); now.Sub(l.lastSuccess) > l.options.Pause+l.minGap {
		l.endGap(now)
	}
	l.mu.Unlock()
	l.drainMail()
	return l.Report(), l.cleanUp(ctx)
}

func (l *Load) cleanUp(ctx context.Context) error {
	l.giveUp()
	var closing sync.WaitGroup
	for _, conn := range l.clients {
		closing.Go(func() { _ = conn.Close() }) // removing its app ends its session in any case
	}
	closing.Wait()
	ctx, cancel := context.WithTimeout(ctx, removalTime)
	defer cancel()
	return l.apps.Remove(ctx)
}
