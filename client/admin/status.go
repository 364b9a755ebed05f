package admin

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
)

// electionTime is how long a status request waits for a leader before it says
// that there is none. An ordinary failover is over by then.
const electionTime = 1500 * time.Millisecond

// Status returns the state of the cluster. When the nodes that it reaches have
// no leader, it returns their view with [client.ErrUnavailable], within two seconds.
func (c *Client) Status(ctx context.Context) (Status, error) {
	var status Status
	view, err := unlessLeaderless(ctx, c.session.Members, func(ctx context.Context) (err error) {
		status, err = read[Status](ctx, c, adminapi.OpGetStatus, nil)
		return err
	})
	if view != nil || err == nil && status.Leader == "" {
		return leaderless(status, view)
	}
	return status, err
}

// GetStatus is [Client.Status] for a caller without a Client, which cannot be
// dialed while there is no leader.
func GetStatus(ctx context.Context, cfg Config) (Status, error) {
	var lastView atomic.Value
	settings := cfg.sessionConfig()
	settings.OnNoLeader = func(view []wire.Member) { lastView.Store(view) }
	members := func() []wire.Member {
		view, _ := lastView.Load().([]wire.Member)
		return view
	}
	var c *Client
	view, err := unlessLeaderless(ctx, members, func(ctx context.Context) (err error) {
		c, err = dial(ctx, settings)
		return err
	})
	if view != nil {
		return leaderless(Status{}, view)
	}
	if err != nil {
		return Status{}, err
	}
	defer c.Close()
	return c.Status(ctx)
}

// unlessLeaderless runs f, which needs a leader, and returns its error. members
// gives the view of a node that has no leader, or nil. If there is such a view
// after electionTime, f is cancelled. The view is returned if f failed for want
// of a leader.
func unlessLeaderless(ctx context.Context, members func() []wire.Member, f func(context.Context) error) ([]wire.Member, error) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for start := time.Now(); pause(ctx); {
			if time.Since(start) >= electionTime && members() != nil {
				cancel()
			}
		}
	})
	err := f(ctx)
	gaveUp := ctx.Err() != nil
	cancel()
	watcher.Wait()
	if err != nil && (gaveUp || interrupted(err)) {
		return members(), err
	}
	return nil, err
}

// leaderless returns the result for a cluster without a leader, with the members in view.
func leaderless(status Status, view []wire.Member) (Status, error) {
	for _, member := range view {
		status.Nodes = append(status.Nodes, NodeStatus{Member: Member(member)})
	}
	return status, client.Errorf(client.ErrUnavailable, "the cluster has no leader")
}

// Spare returns how many more voters may fail before the cluster loses its
// quorum. It is negative if too few are working already. A voter that cannot
// write to its disk counts as failed.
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
