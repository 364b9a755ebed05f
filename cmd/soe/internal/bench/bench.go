// Package bench implements "soe bench". It registers two temporary apps, has one call
// the other's echo service as fast as it answers, and removes them again.
package bench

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
	"github.com/soe-router/soe/internal/wait"
	"github.com/soe-router/soe/internal/wire"
)

const (
	service = "echo"
	// progressInterval is how often Options.Progress is called.
	progressInterval = 250 * time.Millisecond
	// maxDialers is how many clients log in at a time.
	maxDialers = 32
)

// Options configure a benchmark.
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
	// Progress, if set, is called with the result so far, a few times a second.
	Progress func(Result) `json:"-"`
}

// A Result describes the calls that ended within Elapsed.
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

// A run is one benchmark in progress.
type run struct {
	Options
	apps    *tempapp.Set
	timeout time.Duration
	target  string // the provider's app
	payload []byte

	providers, callers []*client.Client

	// measuring is true between the warm-up and the end. stopped tells the callers to
	// return.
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

// setUp registers the apps, and connects the providers and the callers.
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
	r.providers, err = dialMany(ctx, provider, r.Providers)
	if err != nil {
		return err
	}
	r.callers, err = dialMany(ctx, caller, r.Connections)
	if err != nil {
		return err
	}
	// One trial call makes a setting that cannot work, such as too large a payload, fail
	// only once.
	return r.call(ctx, r.callers[0])
}

// dialMany connects n clients. It returns those that connected even after an error, so
// that they can be closed.
func dialMany(ctx context.Context, cfg client.Config, n int) ([]*client.Client, error) {
	ctx, cancelAll := context.WithCancelCause(ctx)
	defer cancelAll(nil)
	var (
		mu      sync.Mutex // guards conns
		conns   []*client.Client
		dialers sync.WaitGroup
		claimed atomic.Int64 // how many dials the dialers have taken on
	)
	for range min(n, maxDialers) {
		dialers.Go(func() {
			for ctx.Err() == nil {
				if nth := claimed.Add(1); nth > int64(n) {
					return
				}
				dialCtx, cancel := context.WithTimeout(ctx, cfg.Timeout)
				conn, err := client.Dial(dialCtx, cfg)
				cancel()
				if err != nil {
					cancelAll(err)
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

// call makes one call, and checks that the answer is the payload.
func (r *run) call(ctx context.Context, conn *client.Client) error {
	answer, err := conn.Call(ctx, r.target, service, r.payload)
	if err == nil && !bytes.Equal(answer, r.payload) {
		return errors.New("an answer differs from its call's payload")
	}
	return err
}

// measure runs the callers through the warm-up and the measured period.
func (r *run) measure(ctx context.Context) Result {
	var callers sync.WaitGroup
	for i := range r.Callers {
		callers.Go(func() { r.callLoop(r.callers[i%len(r.callers)]) })
	}
	wait.Sleep(ctx, r.Warmup)
	start := time.Now()
	r.measuring.Store(ctx.Err() == nil)
	for left := r.Duration; left > 0; left = r.Duration - time.Since(start) {
		if !wait.Sleep(ctx, min(left, progressInterval)) {
			break
		}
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

func (r *run) callLoop(conn *client.Client) {
	for !r.stopped.Load() {
		start := time.Now()
		// The client's timeout bounds the call. One that fails after the end still counts.
		if err := r.call(context.Background(), conn); err != nil {
			r.recordError(err)
		} else if r.measuring.Load() {
			r.latency.Add(time.Since(start))
		}
	}
}

func (r *run) recordError(err error) {
	r.errors.Add(1)
	r.firstError.CompareAndSwap(nil, &err)
	time.Sleep(time.Millisecond) // A call that fails at once must not make its caller spin.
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

// cleanUp closes the clients and removes the apps.
func (r *run) cleanUp(ctx context.Context) error {
	var closers sync.WaitGroup
	for _, conn := range append(r.callers, r.providers...) {
		closers.Go(func() { _ = conn.Close() }) // Removing its app ends the session in any case.
	}
	closers.Wait()
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	return r.apps.Remove(ctx)
}
