package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
)

// maxRelayDials bounds a node's relay handshakes at a time, so that a crowd of
// reconnecting clients cannot fill the leader's lobby or starve Raft.
const maxRelayDials = 16

// DialLeader opens a stream for the client with this address to the leader's
// Config.Relayed. The caller owns it. It fails with ErrNoLeader if no other node
// is known to lead, or as soon as that node is given up.
func (n *Node) DialLeader(ctx context.Context, client string) (net.Conn, error) {
	p := n.view.Load()
	if p.Leader == "" || p.Leading != 0 {
		return nil, ErrNoLeader
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		_ = n.untilView(ctx, func(v View) bool { return v.Leader != p.Leader || v.Term != p.Term })
		cancel(ErrNoLeader)
	}()
	select {
	case n.relayDials <- struct{}{}:
		defer func() { <-n.relayDials }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	limited, stop := context.WithTimeout(ctx, greetTimeout)
	defer stop()
	conn, _, err := n.dialMember(limited, p.leader, request{Kind: kindRelay, Address: client})
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("relay to %s: %w", p.Leader, err)
	}
	return conn, nil
}

// awaitLeading lets a relayed client wait for the Begin of a leader that its
// followers know of already.
func (n *Node) awaitLeading() error {
	if n.cfg.Relayed == nil {
		return errors.New("it takes no relayed clients")
	}
	ctx, cancel := context.WithTimeout(n.ctx, raftTimeout)
	defer cancel()
	_ = n.untilView(ctx, func(v View) bool { return v.Leading != 0 || n.role() != RoleLeader })
	if n.leading() == 0 {
		return ErrNotLeader
	}
	return nil
}
