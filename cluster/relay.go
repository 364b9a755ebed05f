package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
)

// DialLeader opens a stream to the leader's Config.Relayed, for the client with
// this address. The caller owns the stream. It fails with ErrNoLeader if no other
// node is known to lead, or as soon as that node is taken for dead.
func (n *Node) DialLeader(ctx context.Context, client string) (net.Conn, error) {
	view := n.view.Load()
	if view.Leader == "" || view.Leading != 0 {
		return nil, ErrNoLeader
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		_ = n.waitForView(ctx, func(v View) bool { return v.Leader != view.Leader || v.Term != view.Term })
		cancel(ErrNoLeader)
	}()
	conn, err := n.port.DialRelay(ctx, view.leader, client)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("relay to %s: %w", view.Leader, err)
	}
	return conn, nil
}

// acceptRelay returns nil if this node takes a relayed client. Followers may know
// of a new leader before it has applied its Begin, so the client waits for that.
func (n *Node) acceptRelay() error {
	if n.cfg.Relayed == nil {
		return errors.New("it takes no relayed clients")
	}
	ctx, cancel := context.WithTimeout(n.ctx, raftTimeout)
	defer cancel()
	_ = n.waitForView(ctx, func(v View) bool { return v.Leading != 0 || n.role() != RoleLeader })
	if n.leadingTerm() == 0 {
		return ErrNotLeader
	}
	return nil
}
