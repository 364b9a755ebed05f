package admin

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/control"
	"github.com/soe-router/soe/internal/wire"
)

// electionTime is how long a status waits for a leader before it says that there
// is none. An ordinary failover is over by then.
const electionTime = 1500 * time.Millisecond

// Status returns the state of the cluster. When the nodes that it reaches have
// no leader, it returns their view with [client.ErrUnavailable], within two seconds.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return statusOr(ctx, func() []wire.Member { return control.Members(c.conn) },
		func(ctx context.Context) (Status, error) { return read[Status](ctx, c, adminapi.OpGetStatus, nil) })
}

// GetStatus is [Client.Status] for a caller without a Client, which cannot be
// dialed while there is no leader.
func GetStatus(ctx context.Context, cfg Config) (Status, error) {
	var heard atomic.Value
	members := func() []wire.Member {
		last, _ := heard.Load().([]wire.Member)
		return last
	}
	var c *Client
	status, err := statusOr(ctx, members, func(ctx context.Context) (_ Status, err error) {
		c, err = dial(ctx, cfg, func(m []wire.Member) { heard.Store(m) })
		return Status{}, err
	})
	if c == nil {
		return status, err
	}
	defer c.Close()
	return c.Status(ctx)
}

// statusOr runs ask, but gives it up for the view of nodes that have no leader.
func statusOr(ctx context.Context, members func() []wire.Member, ask func(context.Context) (Status, error)) (Status, error) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for start := time.Now(); pause(ctx); {
			if time.Since(start) >= electionTime && members() != nil {
				cancel()
			}
		}
	})
	status, err := ask(ctx)
	gaveUp := ctx.Err() != nil
	cancel()
	watcher.Wait()

	if view := members(); err != nil && view != nil && (gaveUp || interrupted(err)) {
		for _, member := range view {
			status.Nodes = append(status.Nodes, NodeStatus{Member: Member(member)})
		}
	} else if err != nil || status.Leader != "" {
		return status, err
	}
	return status, client.Errorf(client.ErrUnavailable, "the cluster has no leader")
}

// Spare returns how many more voters may fail before the cluster loses its
// quorum. It is negative if too few work already. One that cannot write to its
// disk does not work.
func Spare(status Status) int {
	voters, alive := 0, 0
	for _, node := range status.Nodes {
		if node.Voter {
			voters++
			if node.Alive && node.StoreError == "" {
				alive++
			}
		}
	}
	return alive - (voters/2 + 1)
}
