package server

import (
	"context"
	"fmt"
	"net/http"
)

// Ready reports whether the node has joined and caught up, can write to its
// disk, is in touch with a majority and is not stopping. It is what /readyz answers.
//
// An election does not make a node unready. Nor does a lost quorum, while the node
// routes calls and knows that no other can.
func (n *Node) Ready() bool { return n.whyNotReady() == "" }

// whyNotReady returns "" if the node is ready.
//
// An orchestrator takes readiness for two things: that the node may be sent
// clients, and that it will keep the quorum while another node is stopped.
func (n *Node) whyNotReady() string {
	view, _ := n.member.View()
	health := n.member.Health()
	switch {
	case n.stopping.Load():
		return "stopping"
	case !view.Ready && n.nonVoter:
		return "not yet a member that has caught up"
	case !view.Ready:
		return "not yet a voter that has caught up"
	case health.NoOtherMajority && (n.router.Leading() || n.router.HasProviders()):
		// A leader without a quorum goes on routing (failover rule 9), so its gateway
		// must stay in reach. The voters that are down already hold an orchestrator
		// back. A firewall that rejects connections can make them only seem down, but
		// then the providers move to the new leader.
		return ""
	}
	return health.Problem
}

// serveReadyz answers 200 while Ready is true, and otherwise says why it is not.
func (n *Node) serveReadyz(w http.ResponseWriter, _ *http.Request) {
	if reason := n.whyNotReady(); reason != "" {
		http.Error(w, reason, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
}

// WaitReady waits until the node has caught up, and has its vote unless it is a
// non-voter. In a cluster of several, that needs the other nodes to be running. It returns an error if ctx
// ends or the node is closed before then.
func (n *Node) WaitReady(ctx context.Context) error {
	for {
		view, changed := n.member.View()
		if view.Ready {
			return nil
		}
		select {
		case <-changed:
		case <-n.closed:
			return errClosed
		case <-ctx.Done():
			return fmt.Errorf("the node is not ready: %w", context.Cause(ctx))
		}
	}
}
