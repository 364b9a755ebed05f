package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

const (
	surveyTimeout = 2 * time.Second
	minSurveyGap  = 20 * time.Millisecond
	maxSurveyGap  = time.Second
)

// A surveyor gets a node into its cluster and keeps it there. While anything is
// amiss it asks all known addresses for their status, and acts on the answers:
// it founds, joins, catches up, corrects its address and heals gossip.
type surveyor struct {
	*Node
	// admitted is set once a leader has counted this run of the node as a voter.
	admitted bool
	// complaint is the last reason logged for not being in, and since is when
	// things were last in order.
	complaint string
	since     time.Time
	// foreign has the addresses in --peers that were reported as another cluster's.
	foreign []string
}

func (n *Node) survey() {
	s := surveyor{Node: n, since: time.Now()}
	for gap := minSurveyGap; ; {
		var problem error
		if !s.settled() {
			problem = s.round()
		}
		s.complain(problem)
		if !sleep(n.ctx, minSurveyGap) {
			return
		}
		select {
		case <-n.surveyNow:
			gap = minSurveyGap
		case <-time.After(gap):
			gap = min(2*gap, maxSurveyGap)
		case <-n.ctx.Done():
			return
		}
	}
}

func (s *surveyor) settled() bool {
	view, _ := s.View()
	self, _ := findMember(s.members(), s.id)
	address, sure := s.addresses.own()
	return s.admitted && view.Ready && view.Leader != "" && len(s.keys) == 1 && (!sure || hostPort(self) == address) &&
		!slices.ContainsFunc(view.Members, func(m Member) bool { return m.Gossip != GossipAlive })
}

func (s *surveyor) complain(problem error) {
	switch {
	case problem == nil:
		s.complaint, s.since = "", time.Now()
	case s.ctx.Err() == nil && time.Since(s.since) > s.cfg.tuning.patience && problem.Error() != s.complaint:
		s.complaint, s.since = problem.Error(), time.Now()
		s.log.Warn("waiting for the cluster", "reason", s.complaint)
	}
}

// round returns why the node is not in a working cluster yet.
func (s *surveyor) round() error {
	answers := s.askAround(nil, s.knownAddresses())
	// A node that joins through a follower learns the others from it.
	if leaderOf(answers) == nil {
		var more []string
		for _, a := range answered(answers) {
			for _, m := range a.Members {
				more = append(more, hostPort(m))
			}
		}
		answers = s.askAround(answers, more)
	}
	s.learnAddresses(answers)
	s.reportForeign(answers)
	live := answered(answers)
	cluster := s.clusterID()
	if cluster != "" {
		s.healGossip(slices.DeleteFunc(slices.Clone(live), func(a answer) bool { return a.ID == s.id || a.Cluster != cluster }))
	}

	var clusters []string
	for _, a := range live {
		if a.Cluster != "" && !slices.Contains(clusters, a.Cluster) {
			clusters = append(clusters, a.Cluster)
		}
	}
	leader := leaderOf(answers)
	if s.leading() != 0 {
		leader = &answer{status: s.status()}
	}
	switch {
	case len(clusters) > 1:
		return fmt.Errorf("--peers leads to more than one cluster, %v; stop or empty the nodes that do not belong", clusters)
	case leader != nil:
		return s.join(leader)
	case cluster == "" && len(clusters) == 0:
		return s.found(answers)
	}
	if err := silence(answers); err != nil {
		return fmt.Errorf("no node that answers is the leader; %w", err)
	}
	return errors.New("every node answers, and none is the leader")
}

// reportForeign warns of a peer that refuses to give its status, which only a
// node of another cluster does. Both may work, so nothing else would show it.
func (s *surveyor) reportForeign(answers []answer) {
	for _, a := range answers {
		if _, refused := errors.AsType[peerRefusal](a.err); refused && slices.Contains(s.cfg.Peers, a.address) && !slices.Contains(s.foreign, a.address) {
			s.foreign = append(s.foreign, a.address)
			s.log.Warn("--peers leads to a second cluster; after a restore or recovery, empty the other nodes' data folders", "peer", a.address, "reason", a.err.Error())
		}
	}
}

func (s *surveyor) knownAddresses() []string {
	addresses := slices.Clone(s.cfg.Peers)
	for _, m := range s.members() {
		addresses = append(addresses, hostPort(m), s.addresses.of(m))
	}
	return addresses
}

// askAround adds the answers from those addresses that have none yet.
func (s *surveyor) askAround(answers []answer, addresses []string) []answer {
	var fresh []string
	for _, address := range addresses {
		if address != "" && !slices.Contains(fresh, address) && !slices.ContainsFunc(answers, func(a answer) bool { return a.address == address }) {
			fresh = append(fresh, address)
		}
	}
	return append(answers, askAll(s.ctx, surveyTimeout, fresh, func(ctx context.Context, address string) answer {
		return s.ask(ctx, "", address)
	})...)
}

func answered(answers []answer) []answer {
	return slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return a.err != nil })
}

func leaderOf(answers []answer) (leader *answer) {
	for _, a := range answered(answers) {
		if a.Leading && (leader == nil || a.Term > leader.Term) {
			leader = &a
		}
	}
	return leader
}

// silence says who did not answer, and why.
func silence(answers []answer) error {
	var reasons []string
	for _, a := range answers {
		if a.err != nil {
			reasons = append(reasons, a.address+": "+describe(a.err))
		}
	}
	if reasons == nil {
		return nil
	}
	return errors.New(strings.Join(reasons, "; "))
}

func (s *surveyor) learnAddresses(answers []answer) {
	at := map[raft.ServerID][]string{}
	for _, a := range answered(answers) {
		at[a.ID] = append(at[a.ID], a.address)
	}
	moved := map[raft.ServerID]string{}
	for _, m := range s.members() {
		if found := at[m.ID]; len(found) > 0 && !slices.Contains(found, hostPort(m)) {
			moved[m.ID] = found[0]
		}
	}
	s.addresses.setMoved(moved)

	// A founder's name that does not resolve yet is still its name.
	self, _ := findMember(s.members(), s.id)
	listed := hostPort(self)
	switch own := at[s.id]; {
	case len(own) > 0 && slices.Contains(s.cfg.Peers, own[0]):
		s.addresses.foundSelf(own[0])
	case slices.Contains(s.cfg.Peers, listed):
		s.addresses.foundSelf(listed)
	}
}

// found starts the cluster, if every founder answers, none is in a cluster, and
// this node sorts first. So a node that lost its disk founds nothing while
// another founder is unreachable or remembers the cluster.
func (s *surveyor) found(answers []answer) error {
	if err := silence(answers); err != nil {
		return fmt.Errorf("a new cluster needs every node in --peers: %w", err)
	}
	var founders []raft.Server
	for _, a := range answers {
		i := slices.IndexFunc(founders, func(m raft.Server) bool { return nameOf(m.ID) == nameOf(a.ID) })
		if i < 0 {
			founders = append(founders, newServer(a.ID, a.address))
		} else if founders[i].ID != a.ID {
			return fmt.Errorf("%s and %s are both named %s; give each node its own --name", hostPort(founders[i]), a.address, nameOf(a.ID))
		}
	}
	slices.SortFunc(founders, func(a, b raft.Server) int { return cmp.Compare(nameOf(a.ID), nameOf(b.ID)) })
	if founders[0].ID != s.id {
		return fmt.Errorf("%s has not founded the cluster yet; every node needs the same --peers", nameOf(founders[0].ID))
	}
	if err := s.bootstrap(founders); err != nil {
		return err
	}
	s.transport.campaign()
	return nil
}

// join takes the next step towards being a caught-up voter at the right address.
func (s *surveyor) join(leader *answer) error {
	listed, known := findMember(leader.Members, s.id)
	if !known && s.admitted {
		if !s.removed.Swap(true) {
			s.log.Warn("this node was removed from the cluster; stop it, or restart it to join again")
			s.refresh()
		}
		return nil
	}
	voter := known && listed.Suffrage == raft.Voter
	if s.admitted = s.admitted || voter; s.removed.Swap(false) {
		s.refresh()
	}
	address, sure := s.addresses.own()
	if !known || sure && hostPort(listed) != address {
		if err := s.askToJoin(leader, address, false); err != nil {
			return err
		}
	}

	for deadline := time.Now().Add(surveyTimeout); s.machine.applied.Load() < leader.Applied; {
		if time.Now().After(deadline) || !sleep(s.ctx, 5*time.Millisecond) {
			return fmt.Errorf("catching up with %s, which must be able to dial this node at %s (--peer-advertise)", nameOf(leader.ID), address)
		}
	}
	if !voter {
		if err := s.askToJoin(leader, address, true); err != nil {
			return err
		}
		s.admitted = true
	}
	s.caughtUp.Store(true)
	s.refresh()
	return nil
}

func (s *surveyor) askToJoin(leader *answer, address string, vote bool) error {
	req := request{Kind: kindJoin, From: s.id, To: leader.ID, Address: address, Vote: vote}
	if leader.ID == s.id {
		return s.admit(req)
	}
	ctx, cancel := context.WithTimeout(s.ctx, joinTimeout)
	defer cancel()
	conn, _, err := s.dial(ctx, leader.address, req)
	if err != nil {
		return fmt.Errorf("the leader %s did not admit this node: %w", nameOf(leader.ID), err)
	}
	return conn.Close()
}
