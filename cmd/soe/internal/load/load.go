// Package load measures a cluster. It registers a pair of temporary apps, makes
// one call the other's echo as fast as it answers, and removes them again.
package load

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/cmd/soe/internal/provide"
	"github.com/soe-router/soe/internal/histogram"
	"github.com/soe-router/soe/internal/tempapp"
	"github.com/soe-router/soe/internal/wire"
)

const service = "echo"

// Options shape a run.
type Options struct {
	// Callers each keep one call in flight, and share Connections.
	Callers     int `json:"callers"`
	Connections int `json:"connections"`
	Providers   int `json:"providers"`
	// Size is the bytes of each payload and of its answer.
	Size int `json:"size"`
	// Calls that end during Warmup are not counted.
	Warmup   time.Duration `json:"-"`
	Duration time.Duration `json:"-"`
	// Progress, if set, is told the figures so far, a few times a second.
	Progress func(Result) `json:"-"`
}

// A Result has the figures of the calls that ended within Elapsed.
type Result struct {
	Elapsed                  time.Duration
	Calls                    uint64
	P50, P90, P99, P999, Max time.Duration
	// Errors counts failed calls and wrong answers, during the warm-up too.
	Errors     uint64
	FirstError error
}

// Rate returns the successful calls per second.
func (r Result) Rate() float64 {
	if r.Elapsed <= 0 {
		return 0
	}
	return float64(r.Calls) / r.Elapsed.Seconds()
}

type run struct {
	Options
	apps    *tempapp.Set
	timeout time.Duration
	target  string
	payload []byte

	providers, callers []*client.Client

	measuring, stopped atomic.Bool
	latency            histogram.Recorder
	errors             atomic.Uint64
	firstError         atomic.Pointer[error]
}

// Run measures the cluster that cluster is connected to, and that cfg describes.
// The Timeout of cfg must be set. If ctx ends midway, the result covers the time
// until then.
func Run(ctx context.Context, cluster *admin.Client, cfg admin.Config, options Options) (result Result, err error) {
	r := &run{Options: options, apps: tempapp.New(cluster, cfg, "bench"), timeout: cfg.Timeout, payload: make([]byte, options.Size)}
	rand.Read(r.payload)
	defer func() { err = errors.Join(err, r.cleanUp(context.WithoutCancel(ctx))) }()
	if err := r.setUp(ctx); err != nil {
		return Result{}, err
	}
	return r.measure(ctx), nil
}

func (r *run) setUp(ctx context.Context) error {
	provider, err := r.apps.Add(ctx, "echo")
	if err != nil {
		return err
	}
	r.target = provider.App
	caller, err := r.apps.Add(ctx, "load", r.target)
	if err != nil {
		return err
	}
	provider.Services, provider.Window = client.NewMux(), min(max(r.Callers, wire.DefaultWindow), wire.MaxWindow)
	provider.Services.Handle(service, provide.Echo)
	if r.providers, err = dialMany(ctx, provider, r.Providers); err != nil {
		return err
	}
	if r.callers, err = dialMany(ctx, caller, r.Connections); err != nil {
		return err
	}
	// What cannot work at all, such as too large a payload, fails once.
	return r.call(ctx, r.callers[0])
}

// dialMany returns the clients that connected, also with an error.
func dialMany(ctx context.Context, cfg client.Config, n int) ([]*client.Client, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		mu      sync.Mutex
		conns   []*client.Client
		dialers sync.WaitGroup
		taken   atomic.Int64
	)
	for range min(n, 32) {
		dialers.Go(func() {
			for taken.Add(1) <= int64(n) && ctx.Err() == nil {
				dialing, cancel := context.WithTimeout(ctx, cfg.Timeout)
				conn, err := client.Dial(dialing, cfg)
				cancel()
				if err != nil {
					fail(err)
					return
				}
				mu.Lock()
				conns = append(conns, conn)
				mu.Unlock()
			}
		})
	}
	dialers.Wait()
	return conns, context.Cause(ctx)
}

func (r *run) call(ctx context.Context, conn *client.Client) error {
	answer, err := conn.Call(ctx, r.target, service, r.payload)
	if err == nil && !bytes.Equal(answer, r.payload) {
		return errors.New("an answer differs from its call's payload")
	}
	return err
}

func (r *run) measure(ctx context.Context) Result {
	var callers sync.WaitGroup
	for i := range r.Callers {
		callers.Go(func() { r.callRepeatedly(r.callers[i%len(r.callers)]) })
	}
	wait(ctx, r.Warmup)
	start := time.Now()
	r.measuring.Store(ctx.Err() == nil)
	for left := r.Duration; left > 0 && wait(ctx, min(left, 250*time.Millisecond)); left = r.Duration - time.Since(start) {
		if r.Progress != nil {
			r.Progress(r.result(time.Since(start)))
		}
	}
	r.measuring.Store(false)
	elapsed := time.Since(start)
	r.stopped.Store(true)
	callers.Wait()
	return r.result(elapsed)
}

func (r *run) callRepeatedly(conn *client.Client) {
	for !r.stopped.Load() {
		start := time.Now()
		// The client's timeout bounds the call. One that fails after the end still counts.
		if err := r.call(context.Background(), conn); err != nil {
			r.fail(err)
		} else if r.measuring.Load() {
			r.latency.Add(time.Since(start))
		}
	}
}

func (r *run) fail(err error) {
	r.errors.Add(1)
	r.firstError.CompareAndSwap(nil, &err)
	time.Sleep(time.Millisecond) // a call that fails at once must not spin
}

func wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func (r *run) result(elapsed time.Duration) Result {
	h := &r.latency
	result := Result{
		Elapsed: elapsed, Calls: h.Count(), Errors: r.errors.Load(),
		P50: h.Quantile(0.5), P90: h.Quantile(0.9), P99: h.Quantile(0.99), P999: h.Quantile(0.999), Max: h.Quantile(1),
	}
	if err := r.firstError.Load(); err != nil {
		result.FirstError = *err
	}
	return result
}

func (r *run) cleanUp(ctx context.Context) error {
	var closing sync.WaitGroup
	for _, conn := range append(r.callers, r.providers...) {
		closing.Go(func() { _ = conn.Close() }) // removing its app ends its session in any case
	}
	closing.Wait()
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	return r.apps.Remove(ctx)
}
