package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/soe-router/soe/cluster"
)

// handoverTimeout bounds the part of a shutdown that waits for other nodes.
const handoverTimeout = 5 * time.Second

// Shutdown stops the node gracefully. The node turns unready, hands the leadership
// over if it leads, and lets the gateway's requests finish. Then it sends its
// clients to the other nodes and closes. When ctx ends, it closes without waiting
// any longer.
//
// A voter stays a member of the cluster, and rejoins when it is started again
// with the same DataDir.
func (n *Node) Shutdown(ctx context.Context) error {
	n.stopping.Store(true)
	var gateway sync.WaitGroup
	gateway.Go(func() { n.gateway.shutdown(ctx) })
	n.console.Close() // it logs out now, while there is still a leader
	n.handOver(ctx)
	gateway.Wait()
	return n.Close()
}

// handOver transfers the leadership, if this node has it, so that clients need not
// wait for an election.
func (n *Node) handOver(ctx context.Context) {
	if view, _ := n.member.View(); view.Leading == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	if err := n.member.Transfer(ctx, ""); err != nil && !errors.Is(err, cluster.ErrAlone) {
		n.log.Warn("stopping without a handover", "error", err)
	}
}

// Close stops the node at once, without a handover, and releases its ports and
// its data folder. It may be called more than once, and after Shutdown.
func (n *Node) Close() error { return n.closeOnce() }

// closeParts also cleans up after a Start that failed, so any part may be missing.
func (n *Node) closeParts() (err error) {
	n.stopping.Store(true)
	n.stopReloading()

	// The console and the gateway are clients of the router, so they stop before it.
	if n.console != nil {
		n.console.Close()
	}
	if n.clientListener != nil {
		_ = n.clientListener.Close()
	}
	n.gateway.close()

	// The router and the member stop at the same time. The router gives its last
	// frames time to leave, and the other nodes must not wait for that to elect a leader.
	var closing sync.WaitGroup
	if n.router != nil {
		closing.Go(n.router.Close)
	}
	if n.member != nil {
		err = n.member.Close()
	}
	closing.Wait()

	// The HTTP port is last, so that health checks are answered until the end.
	if n.httpServer != nil {
		_ = n.httpServer.Close()
	} else if n.httpListener != nil {
		_ = n.httpListener.Close()
	}
	n.tasks.Wait()
	close(n.closed)
	return err
}
