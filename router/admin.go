package router

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/fsm/mailbox"
	"github.com/soe-router/soe/internal/adminapi"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/banlist"
)

// membershipTimeout bounds a transfer of leadership or the removal of a node.
const membershipTimeout = 10 * time.Second

// adminLeader is a term as the admin requests see it. The requests themselves are
// in package admin, whose Leader interface describes these methods.
type adminLeader struct {
	term *term
}

func (l adminLeader) State() *fsm.Snapshot                       { return l.term.state().Snapshot }
func (l adminLeader) Bans() *banlist.List                        { return l.term.state().bans }
func (l adminLeader) Commit(cmd fsm.Command) (fsm.Result, error) { return l.term.commit(cmd) }
func (l adminLeader) Verify() error                              { return l.term.verify() }
func (l adminLeader) EnforceAccess()                             { l.term.enforceAccess() }

func (l adminLeader) EndSessions(ids []uint64, reason string) error {
	return l.term.endSessions(ids, reason)
}

func (l adminLeader) CommitOps(ops []mailbox.Op) (int, error) {
	ctx, cancel := context.WithTimeout(l.term.ctx, commitTimeout)
	defer cancel()
	found, err := l.term.mail.writer.Do(ctx, ops)
	return found, clusterError(err)
}

func (l adminLeader) Sessions(keep func(*fsm.Session) bool) iter.Seq[adminapi.Session] {
	return func(yield func(adminapi.Session) bool) {
		for record := range l.State().Sessions() {
			if !keep(record) {
				continue
			}
			s := l.term.sessions.byID(record.ID)
			if s == nil {
				continue
			}
			a := s.attachment.Load()
			entry := s.describe(a.from, a.heartbeatSeen())
			if a.conn != nil {
				entry.Connected = true
				entry.ReceiveBacklog, entry.SendBacklog = a.conn.sock.Backlog()
			}
			if !yield(entry) {
				return
			}
		}
	}
}

func (l adminLeader) DescribeSessions(e *adminapi.Endpoint, ids []uint64) {
	for _, id := range ids {
		s := l.term.sessions.byID(id)
		if s == nil {
			continue
		}
		a := s.attachment.Load()
		if seen := a.lastSeen(); seen.After(e.LastSeen) {
			e.LastSeen = seen
		}
		if a.conn == nil && e.State == adminapi.EndpointOnline {
			continue
		}
		e.Address, e.Services = a.from.address, s.serviceNames()
		if a.key != nil {
			e.KeyExpires = a.key.expiry()
		}
		if a.conn != nil {
			e.State, e.Node = adminapi.EndpointOnline, cmp.Or(a.from.via, l.term.router.cfg.Node)
		}
	}
}

func (l adminLeader) ClosedConnections() iter.Seq[adminapi.Session] {
	closed := slices.Clone(l.term.sessions.closedConnections())
	slices.Reverse(closed)
	return slices.Values(closed)
}

func (l adminLeader) InstanceAddresses(app uint16) (addresses []string) {
	for record := range l.term.state().Instances(app) {
		if s := l.term.sessions.byID(record.ID); s != nil {
			if a := s.attachment.Load(); a.conn != nil {
				addresses = append(addresses, a.from.address)
			}
		}
	}
	return addresses
}

func (l adminLeader) Status() adminapi.Status {
	cluster := l.term.router.cluster
	view, _ := cluster.View()
	status := adminapi.Status{Cluster: view.ClusterID, Leader: view.Leader, Term: view.Term, Nodes: []adminapi.NodeStatus{}}
	for _, n := range cluster.Status(l.term.ctx) {
		status.Nodes = append(status.Nodes, adminapi.NodeStatus{
			Member: wire.Member(n.Member), PeerAddress: n.PeerAddress, Version: n.Version, Gossip: n.Gossip,
			Connections: n.Connections, Endpoints: n.Endpoints, Capacity: n.Capacity, Busy: n.Busy,
			Applied: n.Applied, Lag: n.Lag, Hash: n.Hash, HashIndex: n.HashIndex, StoreError: n.StoreError,
		})
	}
	return status
}

// Transfer uses the router's context, since its success ends the term's.
func (l adminLeader) Transfer(to string) error {
	r := l.term.router
	ctx, cancel := context.WithTimeout(r.ctx, membershipTimeout)
	defer cancel()
	return clusterError(r.cluster.Transfer(ctx, to))
}

func (l adminLeader) RemoveNode(name string) error {
	ctx, cancel := context.WithTimeout(l.term.ctx, membershipTimeout)
	defer cancel()
	return clusterError(l.term.router.cluster.Remove(ctx, name))
}

func (l adminLeader) OpenBackup() io.ReadCloser {
	r, ctx := l.term.router, l.term.ctx
	stream, w := io.Pipe()
	started := r.spawn(func() {
		// The end of the term releases a write that the client has not read.
		defer context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })()
		if err := r.cluster.Backup(ctx, w); err != nil {
			// Only the text is passed on: an EOF in the cause must not read as the end.
			_ = w.CloseWithError(errors.New(err.Error()))
		}
		_ = w.Close()
	})
	if !started {
		_ = stream.Close()
	}
	return stream
}
