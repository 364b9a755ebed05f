package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/membership"
	"github.com/soe-router/soe/cluster/internal/transport"
	"github.com/soe-router/soe/internal/wait"
)

const (
	// reconcileTimeout bounds one round's polls, and its wait to catch up.
	reconcileTimeout = 2 * time.Second
	// The pause between rounds grows from the first of these to the second.
	minReconcilePause = 20 * time.Millisecond
	maxReconcilePause = time.Second
)

// A reconciler gets a node into its cluster and keeps it there. While anything is
// amiss, it polls every known address in rounds and acts on the answers: it founds
// or joins the cluster, corrects the node's address, and heals gossip. Only one
// goroutine uses it.
type reconciler struct {
	*Node
	// admitted is set once a leader has listed this run of the node as a voter, or a
	// non-voter has caught up.
	admitted bool
	// lastWarning is the reason last logged for not being in a working cluster.
	lastWarning string
	// quietSince is when all was last well, or lastWarning was logged.
	quietSince time.Time
	// reportedForeign has the Peers that were logged as another cluster's.
	reportedForeign []string
	// announced has the members' announced addresses that the last round polled.
	announced []string
}

// reconcileMembership is the worker that runs the reconciler.
func (n *Node) reconcileMembership() {
	r := reconciler{Node: n, quietSince: time.Now()}
	backoff := wait.Backoff{Min: minReconcilePause, Max: maxReconcilePause}
	for {
		// Followers seldom dial each other until the leader fails, and DNS may fail with it.
		n.dns.Track(r.knownAddresses())
		var problem error
		if !r.settled() {
			problem = r.round()
		}
		r.warn(problem)
		// This pause cannot be cut short, so a burst of signals causes one round.
		if !wait.Sleep(n.ctx, minReconcilePause) {
			return
		}
		select {
		case <-n.wakeReconciler:
			backoff.Reset()
		case <-time.After(backoff.Next()):
		case <-n.ctx.Done():
			return
		}
	}
}

// settled reports whether there is nothing to do. During a key rotation there
// always is, since the key for gossip depends on which keys the peers have.
func (r *reconciler) settled() bool {
	view, _ := r.View()
	allAlive := !slices.ContainsFunc(view.Members, func(m Member) bool { return m.Gossip != GossipAlive })
	return r.admitted && view.Ready && view.Leader != "" && len(r.keys) == 1 && allAlive && r.addressesSettled()
}

// addressesSettled reports whether Raft lists every member where it is, as far as
// this node knows, and there is nothing left to find out.
func (r *reconciler) addressesSettled() bool {
	members := r.members()
	listed, _ := membership.Find(members, r.id)
	address, certain := r.addresses.Own()
	listedCorrectly := !certain || membership.HostPort(listed) == address
	return listedCorrectly && !r.addresses.IsPresumed() && len(r.addresses.Moved()) == 0 &&
		slices.Equal(r.announced, r.addresses.Announced(members))
}

// warn logs a problem that has lasted a while, unless it was the last one logged.
func (r *reconciler) warn(problem error) {
	switch {
	case problem == nil:
		r.lastWarning, r.quietSince = "", time.Now()
	case r.ctx.Err() == nil && time.Since(r.quietSince) > r.cfg.tuning.warnAfter && problem.Error() != r.lastWarning:
		r.lastWarning, r.quietSince = problem.Error(), time.Now()
		r.log.Warn("waiting for the cluster", "reason", r.lastWarning)
	}
}

// round polls and acts once. It returns why the node is not in a working cluster yet.
func (r *reconciler) round() error {
	polls := r.pollKnownNodes()
	r.learnAddresses(polls)
	r.reportForeign(polls)
	own := r.clusterID()
	if own != "" {
		r.healGossip(slices.DeleteFunc(answered(polls), func(p poll) bool { return p.ID == r.id || p.Cluster != own }))
	}

	var clusters []string
	for _, p := range answered(polls) {
		if p.Cluster != "" && !slices.Contains(clusters, p.Cluster) {
			clusters = append(clusters, p.Cluster)
		}
	}
	leader := newestLeader(polls)
	if r.leadingTerm() != 0 {
		leader = &poll{Status: r.status()}
	}
	switch {
	case len(clusters) > 1:
		return fmt.Errorf("Config.Peers leads to more than one cluster, %v; stop or empty the nodes that do not belong", clusters)
	case leader != nil:
		return r.join(leader)
	case own == "" && len(clusters) == 0:
		return r.foundCluster(polls)
	}
	if err := unansweredError(polls); err != nil {
		return fmt.Errorf("no node that answers is the leader; %w", err)
	}
	return errors.New("every node answers, and none is the leader")
}

// knownAddresses returns the addresses of the configured peers and of the members.
func (r *reconciler) knownAddresses() []string {
	known := slices.Clone(r.cfg.Peers)
	for _, m := range r.members() {
		known = append(known, membership.HostPort(m), r.addresses.Of(m))
	}
	return known
}

// pollKnownNodes polls the configured peers and the members, also where those say
// that they are. If none of them leads, it also polls the members that they know
// of, which is how a node that joins through a follower finds the leader.
func (r *reconciler) pollKnownNodes() []poll {
	r.announced = r.addresses.Announced(r.members())
	polls := r.pollMore(nil, slices.Concat(r.knownAddresses(), r.announced))
	if newestLeader(polls) != nil {
		return polls
	}
	var learned []string
	for _, p := range answered(polls) {
		for _, m := range p.Members {
			learned = append(learned, membership.HostPort(m), p.Moved[m.ID])
		}
	}
	return r.pollMore(polls, learned)
}

// pollMore adds a poll of each address that has none yet.
func (r *reconciler) pollMore(polls []poll, addresses []string) []poll {
	var unpolled []string
	for _, address := range addresses {
		polled := slices.ContainsFunc(polls, func(p poll) bool { return p.address == address })
		if address != "" && !polled && !slices.Contains(unpolled, address) {
			unpolled = append(unpolled, address)
		}
	}
	return append(polls, pollAll(r.ctx, reconcileTimeout, unpolled, func(ctx context.Context, address string) poll {
		return r.pollNode(ctx, "", address)
	})...)
}

// newestLeader returns the node that leads in the highest term, or nil.
func newestLeader(polls []poll) (leader *poll) {
	for _, p := range answered(polls) {
		if p.Leading && (leader == nil || p.Term > leader.Term) {
			leader = &p
		}
	}
	return leader
}

// unansweredError says who did not answer and why. It is nil if all did.
func unansweredError(polls []poll) error {
	var reasons []string
	for _, p := range polls {
		if p.err != nil {
			reasons = append(reasons, p.address+": "+p.failure())
		}
	}
	if reasons == nil {
		return nil
	}
	return errors.New(strings.Join(reasons, "; "))
}

// reportForeign warns of a peer that refuses to give its status, which only a
// node of another cluster does. Both clusters may work, so nothing else shows it.
func (r *reconciler) reportForeign(polls []poll) {
	for _, p := range polls {
		_, refused := errors.AsType[transport.RefusalError](p.err)
		if refused && slices.Contains(r.cfg.Peers, p.address) && !slices.Contains(r.reportedForeign, p.address) {
			r.reportedForeign = append(r.reportedForeign, p.address)
			r.log.Warn("Config.Peers leads to a second cluster; after a restore or recovery, empty the data folders of the former cluster's nodes", "peer", p.address, "reason", p.err.Error())
		}
	}
}

// learnAddresses notes the members that answered elsewhere than Raft lists them,
// and this node's own address.
func (r *reconciler) learnAddresses(polls []poll) {
	answeredAt := map[raft.ServerID][]string{}
	for _, p := range answered(polls) {
		answeredAt[p.ID] = append(answeredAt[p.ID], p.address)
	}
	moved := map[raft.ServerID]string{}
	for _, m := range r.members() {
		if at := answeredAt[m.ID]; len(at) > 0 && !slices.Contains(at, membership.HostPort(m)) {
			moved[m.ID] = at[0]
		}
	}
	r.addresses.SetMoved(moved)

	if own := answeredAt[r.id]; len(own) > 0 && slices.Contains(r.cfg.Peers, own[0]) {
		r.addresses.SetDiscovered(own[0])
	} else {
		r.reviewFoundersAddress(polls)
	}
}

// reviewFoundersAddress is for a node that did not find itself among the configured
// peers. If it is listed at one of them, that alone does not show that it has moved:
// its DNS name may not resolve yet, and a NAT may keep it from reaching its own IP.
// So it keeps a name, and gives up an IP only once a peer reaches it elsewhere instead.
func (r *reconciler) reviewFoundersAddress(polls []poll) {
	self, _ := membership.Find(r.members(), r.id)
	listed := membership.HostPort(self)
	if !slices.Contains(r.cfg.Peers, listed) {
		return
	}
	r.addresses.SetPresumed(listed)
	_, err := netip.ParseAddrPort(listed)
	current := r.addresses.Announcement()
	foundThere := slices.ContainsFunc(answered(polls), func(p poll) bool { return p.Moved[r.id] == current })
	if isIP := err == nil; isIP && current != "" && foundThere {
		r.addresses.SetDiscovered(current)
	}
}

// foundCluster is called when no node that answered is in a cluster. It founds one
// if all answered and this node's name sorts first. So a node that lost its disk
// founds nothing while another founder is unreachable or remembers the cluster.
func (r *reconciler) foundCluster(polls []poll) error {
	if err := unansweredError(polls); err != nil {
		return fmt.Errorf("a new cluster needs every node in Config.Peers: %w", err)
	}
	if r.cfg.NonVoter {
		return errors.New("the voters have not founded the cluster yet")
	}
	var founders []raft.Server
	for _, p := range polls {
		if p.Profile.NonVoter {
			continue
		}
		name := membership.Name(p.ID)
		i := slices.IndexFunc(founders, func(m raft.Server) bool { return membership.Name(m.ID) == name })
		if i < 0 {
			founders = append(founders, membership.NewServer(p.ID, p.address))
		} else if founders[i].ID != p.ID {
			return fmt.Errorf("%s and %s are both named %s; give each node its own Config.Name", membership.HostPort(founders[i]), p.address, name)
		}
	}
	slices.SortFunc(founders, func(a, b raft.Server) int { return cmp.Compare(membership.Name(a.ID), membership.Name(b.ID)) })
	if len(founders) == 0 {
		return errors.New("Config.Peers lists only nodes without a vote")
	}
	if founders[0].ID != r.id {
		return fmt.Errorf("%s has not founded the cluster yet; every node needs the same Config.Peers", membership.Name(founders[0].ID))
	}
	if err := r.bootstrap(founders); err != nil {
		return err
	}
	r.campaign()
	return nil
}

// join takes the steps that remain until this node has caught up, is listed at the
// right address, and has its vote unless it is a non-voter.
func (r *reconciler) join(leader *poll) error {
	listed, known := membership.Find(leader.Members, r.id)
	if !known && r.cfg.NonVoter {
		// The leader may have dropped it while it was out of reach.
		r.admitted = false
		r.caughtUp.Store(false)
		// The leader checks this too, unless it is of the first release.
		if err := checkRoomForNonVoter(leader.Members, r.cfg.Name); err != nil {
			return err
		}
	}
	if !known && r.admitted {
		r.setRemoved(true)
		return nil
	}
	r.setRemoved(false)
	voter := known && listed.Suffrage == raft.Voter
	if voter {
		r.admitted = true
	}
	address, certain := r.addresses.Own()
	if !known || certain && membership.HostPort(listed) != address {
		if err := r.requestJoin(leader, address, false); err != nil {
			return err
		}
	}

	// A voter that is far behind would hold up commits, so catch up first.
	deadline := time.Now().Add(reconcileTimeout)
	for r.machine.Applied() < leader.Applied {
		if time.Now().After(deadline) || !wait.Sleep(r.ctx, 5*time.Millisecond) {
			return fmt.Errorf("catching up with %s, which must be able to dial this node at %s (Config.PeerAdvertise)", membership.Name(leader.ID), address)
		}
	}
	if !voter && !r.cfg.NonVoter {
		if err := r.requestJoin(leader, address, true); err != nil {
			return err
		}
	}
	r.admitted = true
	r.caughtUp.Store(true)
	r.refreshView()
	return nil
}

func (r *reconciler) setRemoved(removed bool) {
	if r.removed.Load() == removed {
		return
	}
	r.removed.Store(removed)
	if removed {
		r.log.Warn("this node was removed from the cluster; stop it, or restart it to join again")
	}
	r.refreshView()
}

// requestJoin asks the leader, which may be this node, to run admit.
func (r *reconciler) requestJoin(leader *poll, address string, vote bool) error {
	req := transport.Request{
		Kind: transport.KindJoin, From: r.id, To: leader.ID, Address: address,
		Vote: vote, NonVoter: r.cfg.NonVoter, Level: r.cfg.tuning.maxLevel(),
	}
	if leader.ID == r.id {
		return r.admit(req)
	}
	ctx, cancel := context.WithTimeout(r.ctx, joinTimeout)
	defer cancel()
	conn, _, err := r.port.Dial(ctx, leader.address, req)
	if err != nil {
		return fmt.Errorf("the leader %s did not admit this node: %w", membership.Name(leader.ID), err)
	}
	return conn.Close()
}
