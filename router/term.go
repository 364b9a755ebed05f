package router

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/soe-router/soe/fsm"
	"github.com/soe-router/soe/internal/wire"
	"github.com/soe-router/soe/router/internal/admin"
	"github.com/soe-router/soe/router/internal/alerts"
	"github.com/soe-router/soe/router/internal/events"
	"github.com/soe-router/soe/router/internal/scheduler"
	"github.com/soe-router/soe/socket"
)

// commitTimeout bounds a commit or a read barrier, with the catching up after it.
const commitTimeout = 5 * time.Second

// A term is this node's time as the leader in one Raft term. It starts with no
// calls and every session detached, and nothing in it outlives it. It only puts
// the parts together: each has its own state and lock.
type term struct {
	router *Router
	number uint64
	// ctx ends when a successor is known, or the router is closed.
	ctx    context.Context
	cancel context.CancelFunc

	follower  follower             // takes the changes of the replicated state
	scheduler *scheduler.Scheduler // decides where calls go
	conns     set[*conn]           // the open connections, logged in or not
	trunks    set[*nodeTrunk]      // those that edges have opened to it
	sessions  *sessionTable        // ties connections to sessions
	admission admission            // paces the logins that start a session
	quotas    quotas               // bounds the rates of apps and of endpoints
	grouping  chan *groupedCommand // leads to commitGroups
	overload  overloadMonitor      // keeps sessions from expiring while they cannot get in
	enforcer  enforcer             // ends the sessions that have lost access
	mail      *mailService         // commits posts and delivers them
	events    *events.Hub
	alerts    alerts.Monitor
	admin     *admin.Server
	// edgesActive is how many active clients the other nodes had at the last sweep.
	edgesActive atomic.Int32
	// freeing has the ids of the apps whose service names are being freed, as keys.
	freeing sync.Map

	// greetMu is read-locked while a connection is greeted and added to conns. Whoever
	// must reach every client that has had a hello takes it first.
	greetMu sync.RWMutex
}

// startTerm builds a term from the replicated state, and starts its goroutines.
// It returns nil if a successor has begun already, or the router is closed.
func (r *Router) startTerm(number uint64) *term {
	state, limits := r.cluster.State(), r.cfg.Limits
	whole, feed := state.Subscribe()
	if whole.State.Term() != number || r.ctx.Err() != nil {
		feed.Close()
		return nil
	}
	t := &term{
		router: r, number: number,
		follower:  follower{feed: feed, handled: whole.State.Index()},
		scheduler: scheduler.New(limits.forScheduler()),
		grouping:  make(chan *groupedCommand),
		events:    events.NewHub(),
	}
	t.ctx, t.cancel = context.WithCancel(r.ctx)
	context.AfterFunc(t.ctx, feed.Close)
	r.calls.BeginTerm()
	t.scheduler.SetCallLog(r.calls)
	t.sessions = newSessionTable(r, t.scheduler, t.events)
	t.admin = &admin.Server{
		Leader: adminLeader{t}, Scheduler: t.scheduler, Mail: state.Mail(), Alerts: &t.alerts, Calls: r.calls,
		MaxPayloadLimit: maxPayloadLimit, RunListing: r.listingWorkers.run,
	}
	t.apply(whole)
	t.mail = startMailService(t, whole)
	t.overload.start(time.Now(), whole.State.Counts().Sessions)

	r.spawn(func() {
		defer t.cancel()
		t.follower.run(t.ctx, number, t.apply)
	})
	r.spawn(t.commitGroups)
	r.spawn(t.answerWatches)
	r.spawn(t.expireCalls)
	t.every(sweepInterval, t.watchCrowd)
	t.every(sweepInterval, func() {
		t.enforceAccess()
		t.expireSessions()
	})
	t.every(sweepInterval, t.advanceEpoch)
	t.every(alerts.ReviewInterval, t.reviewAlerts)
	t.every(time.Second, r.calls.ForgetIdleFollowers)
	t.every(events.Interval, t.publishStats)
	r.log.Info("routing calls", "term", number)
	return t
}

// every runs f at each interval until the term ends.
func (t *term) every(interval time.Duration, f func()) {
	t.router.spawn(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				f()
			case <-t.ctx.Done():
				return
			}
		}
	})
}

// close ends the term, and sends its own clients away to find the new leader. Those
// of the edges stay where they are, and their trunks end with the term's context.
func (t *term) close(why string) {
	t.cancel()
	last := goAwayFrame(wire.CodeMoved, why)
	t.greetMu.Lock()
	defer t.greetMu.Unlock()
	for c := range t.conns.all() {
		if c.channel == nil && !c.transferring.Load() {
			c.sock.Close(closeReason(wire.CodeMoved), last)
		}
	}
}

// broadcast sends a frame to every connection that no edge holds.
func (t *term) broadcast(f wire.Frame) {
	var b socket.Batch
	defer b.Flush()
	t.greetMu.Lock()
	defer t.greetMu.Unlock()
	for c := range t.conns.all() {
		if c.channel == nil {
			c.Send(&b, f)
		}
	}
}

// apply follows one change of the replicated state.
func (t *term) apply(change *fsm.Change) {
	before := t.state()
	b := t.newBatch()
	defer b.frames.Flush()
	t.sessions.apply(b, change)
	t.enforcer.note(before.Snapshot, change)
	if t.mail != nil { // it starts after the first change
		t.mail.deliverer.Follow(change)
	}
}

// state returns the replicated state as far as the term has followed it. The
// scheduler knows every app, service and session in it, unless that has just ended.
func (t *term) state() *appliedState { return t.sessions.state.Load() }

// commit applies a command in this term, and returns once the term has followed
// it. Its error is ready for a client.
func (t *term) commit(cmd fsm.Command) (fsm.Result, error) {
	ctx, cancel := context.WithTimeout(t.ctx, commitTimeout)
	defer cancel()
	return t.commitUntil(ctx, cmd)
}

// commitUntil is commit with a context, which must end when the term does.
func (t *term) commitUntil(ctx context.Context, cmd fsm.Command) (fsm.Result, error) {
	cmd.Term, cmd.At = t.number, time.Now().UTC()
	result, err := t.router.cluster.Apply(ctx, cmd)
	if err == nil {
		return result, clusterError(t.follower.catchUp(ctx))
	}
	// A refusal, such as "already exists", also tells the client of earlier changes.
	if _, refused := errors.AsType[*fsm.Error](err); refused {
		_ = t.follower.catchUp(ctx)
	}
	return result, clusterError(err)
}

// verify is the read barrier: once it returns nil, state has every change that
// any leader had made when it was called. Its error is ready for a client.
func (t *term) verify() error {
	ctx, cancel := context.WithTimeout(t.ctx, commitTimeout)
	defer cancel()
	if err := t.router.cluster.Verify(ctx); err != nil {
		return errNoQuorum()
	}
	// The node may have lost this term and won another.
	if view, _ := t.router.cluster.View(); view.Leading != t.number {
		return errNoQuorum()
	}
	if err := t.follower.catchUp(ctx); err != nil {
		return errNoQuorum()
	}
	return nil
}
