//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/client/admin"
	"github.com/soe-router/soe/test/rig"
)

const (
	adminCount = 4
	adminPause = 20 * time.Millisecond
	// registerUse is how many operations go to one app before the next is used.
	// The cost of checking a register grows with the square of that.
	registerUse = 2000
)

// admins write and read an app's may_call as a register, each on a connection
// of its own, and keep the history.
type admins struct {
	t       rig.T
	started time.Time
	stop    context.CancelFunc
	running sync.WaitGroup
	// active is held for reading during each operation.
	active sync.RWMutex

	mu      sync.Mutex
	begun   int
	history []operation
	errs    []error
}

func startAdmins(t rig.T, cluster *rig.Cluster, seed uint64) *admins {
	a := &admins{t: t, started: time.Now()}
	ctx, stop := context.WithCancel(context.Background())
	a.stop = func() { stop(); a.running.Wait() }
	for i := range adminCount {
		conn := cluster.DialAdmin(cluster.AdminConfig())
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		a.running.Go(func() {
			for ctx.Err() == nil {
				// Half only read, so that they are never held up by a write to a deposed leader.
				a.operate(ctx, conn, i%2 == 0 && random.IntN(2) == 0)
				time.Sleep(time.Duration(random.Int64N(int64(2 * adminPause))))
			}
		})
	}
	t.Cleanup(a.stop)
	return a
}

func (a *admins) operate(ctx context.Context, conn *admin.Client, write bool) {
	a.active.RLock()
	defer a.active.RUnlock()
	a.mu.Lock()
	a.begun++
	op := operation{register: fmt.Sprint("register-", a.begun/registerUse), write: write, call: time.Since(a.started)}
	if write {
		op.value = fmt.Sprint("value-", a.begun)
	}
	a.mu.Unlock()

	var err error
	if write {
		_, err = conn.PutApps(ctx, admin.App{Name: op.register, PublicKey: admin.PublicKey(op.register), MayCall: []string{op.value}})
	} else if app, readErr := conn.App(ctx, op.register); readErr == nil {
		op.value = app.MayCall[0]
	} else if !errors.Is(readErr, client.ErrNotFound) {
		err = readErr
	}
	op.done, op.outcome = time.Since(a.started), outcomeOf(err)

	a.mu.Lock()
	defer a.mu.Unlock()
	a.history = append(a.history, op)
	if err != nil && ctx.Err() == nil && !errors.Is(err, client.ErrOutcomeUnknown) {
		a.errs = append(a.errs, err)
	}
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return happened
	case client.MaybeRan(err):
		return unknown
	}
	return refused
}

// whileIdle runs f while no admin writes.
func (a *admins) whileIdle(f func()) {
	a.active.Lock()
	defer a.active.Unlock()
	f()
}

// finish checks the history, and returns its length.
func (a *admins) finish() int {
	a.t.Helper()
	a.stop()
	if len(a.errs) > 0 {
		a.t.Errorf("%d admin requests failed for good, the first with %v", len(a.errs), a.errs[0])
	}
	if err := checkHistory(a.history); err != nil {
		a.t.Errorf("%v", err)
	}
	return len(a.history)
}
