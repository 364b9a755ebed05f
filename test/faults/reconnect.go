//go:build linux

package faults

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// MassReconnect logs in size idle clients and kills the leader. It returns how long the
// last one took to resume. It fails the test if a client lost its session, or if the
// reconnects caused a second election.
func MassReconnect(t rig.T, cluster *rig.Cluster, size int) time.Duration {
	t.Helper()
	cfg := cluster.AddApp(fmt.Sprint("idle-", time.Now().UnixNano()))
	if cfg.TLS != nil && size > 1000 {
		// The clients share the machine with the nodes. Their handshakes can outlast the
		// usual grace, and over TLS the usual heartbeats leave no CPU for them.
		cfg.Grace, cfg.Heartbeat = time.Minute, 15*time.Second
	}
	clients, sessions := make([]*client.Client, size), make([]uint64, size)
	defer inParallel(size, func(i int) {
		if clients[i] != nil {
			_ = clients[i].Close()
		}
	})
	ctx, errs := rig.Context(t), make([]error, size)
	inParallel(size, func(i int) {
		clients[i], errs[i] = client.Dial(ctx, cfg)
		if errs[i] == nil {
			sessions[i] = clients[i].Status().Session
		}
	})
	for _, err := range errs {
		rig.Must(t, err)
	}

	oldTerm, leader := cluster.Status().Term, cluster.Leader()
	start := time.Now()
	leader.Kill()
	var firstTerm uint64 // the first term after the kill
	resumed := 0
	rig.Eventually(t, func() error {
		if s := cluster.Admin().Conn().Status(); s.Term > oldTerm && firstTerm == 0 {
			firstTerm = s.Term
		}
		for ; resumed < size; resumed++ {
			if s := clients[resumed].Status(); s.State != client.Connected || s.Term == oldTerm {
				return fmt.Errorf("client %d of %d has not resumed: %+v", resumed, size, s)
			}
		}
		if firstTerm == 0 {
			return errors.New("the admin client has not resumed")
		}
		return nil
	})
	took := time.Since(start)

	lost := 0
	for i, conn := range clients {
		if conn.Status().Session != sessions[i] {
			lost++
		}
	}
	if term := cluster.Status().Term; lost > 0 || term != firstTerm {
		t.Errorf("%d of %d clients lost their sessions, and the term went from %d by way of %d to %d", lost, size, oldTerm, firstTerm, term)
	}
	rig.Must(t, cluster.Admin().RemoveApp(rig.Context(t), cfg.App))
	return took
}

// inParallel calls f for each number below n, on a bounded number of goroutines.
func inParallel(n int, f func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range 64 {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	workers.Wait()
}
