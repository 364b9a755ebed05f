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
	registerClients = 4
	meanPause       = 20 * time.Millisecond
	// operationsPerRegister is how many operations go to one app before the next is used.
	// The cost of checking a register grows with the square of that.
	operationsPerRegister = 2000
)

// A registerLoad is a few admin clients that write and read an app's may_call list as if
// it were a register. It records their history for checkHistory.
type registerLoad struct {
	t       rig.T
	started time.Time
	stop    func() // returns once every client has stopped
	running sync.WaitGroup
	// active is held for reading during each operation, so that whileIdle can pause them all.
	active sync.RWMutex

	mu      sync.Mutex // guards the fields below
	begun   int        // how many operations have started
	history []operation
	errs    []error // those that no failover explains
}

// startRegisterLoad starts the clients, which run until finish or the end of the test.
func startRegisterLoad(t rig.T, cluster *rig.Cluster, seed uint64) *registerLoad {
	r := &registerLoad{t: t, started: time.Now()}
	ctx, stop := context.WithCancel(context.Background())
	r.stop = func() { stop(); r.running.Wait() }
	for i := range registerClients {
		conn := cluster.DialAdmin(cluster.AdminConfig())
		random := rand.New(rand.NewPCG(seed, uint64(i+1)))
		r.running.Go(func() {
			for ctx.Err() == nil {
				// Half only read, so that they are never held up by a write to a deposed leader.
				r.operate(ctx, conn, i%2 == 0 && random.IntN(2) == 0)
				time.Sleep(time.Duration(random.Int64N(int64(2 * meanPause))))
			}
		})
	}
	t.Cleanup(r.stop)
	return r
}

// operate makes one write or read and records it.
func (r *registerLoad) operate(ctx context.Context, conn *admin.Client, write bool) {
	r.active.RLock()
	defer r.active.RUnlock()
	r.mu.Lock()
	r.begun++
	op := operation{register: fmt.Sprint("register-", r.begun/operationsPerRegister), write: write, call: time.Since(r.started)}
	if write {
		op.value = fmt.Sprint("value-", r.begun)
	}
	r.mu.Unlock()

	var err error
	if write {
		_, err = conn.PutApps(ctx, admin.App{Name: op.register, PublicKey: admin.PublicKey(op.register), MayCall: []string{op.value}})
	} else if app, readErr := conn.App(ctx, op.register); readErr == nil {
		op.value = app.MayCall[0]
	} else if !errors.Is(readErr, client.ErrNotFound) {
		err = readErr
	}
	op.done, op.outcome = time.Since(r.started), outcomeOf(err)

	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, op)
	if err != nil && ctx.Err() == nil && !errors.Is(err, client.ErrOutcomeUnknown) {
		r.errs = append(r.errs, err)
	}
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return succeeded
	case client.MaybeRan(err):
		return unknown
	}
	return refused
}

// whileIdle runs f while no operation is in progress.
func (r *registerLoad) whileIdle(f func()) {
	r.active.Lock()
	defer r.active.Unlock()
	f()
}

// finish stops the clients, checks the history and returns its length.
func (r *registerLoad) finish() int {
	r.t.Helper()
	r.stop()
	if len(r.errs) > 0 {
		r.t.Errorf("%d admin requests failed with a definite error, the first with %v", len(r.errs), r.errs[0])
	}
	if err := checkHistory(r.history); err != nil {
		r.t.Errorf("%v", err)
	}
	return len(r.history)
}
