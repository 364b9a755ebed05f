package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
)

// maxWrites bounds the commands that are on their way. Further callers wait.
const maxWrites = 4096

// begin follows Raft's state. It commits a Begin whenever this node has won an
// election, and announces that entry's term: Raft's may already be a successor's.
func (n *Node) begin() {
	for n.beginNow.wait(n.ctx) {
		n.refresh()
		for n.raft.State() == raft.Leader && n.leading() == 0 && n.ctx.Err() == nil {
			if out := n.propose(n.ctx, fsm.Command{Begin: &fsm.Begin{}}); out.err == nil {
				n.begun.Store(out.term)
				n.refresh()
			} else {
				sleep(n.ctx, time.Millisecond)
			}
		}
	}
}

// Apply commits a command and returns what the state made of it. A zero At is
// set to now. After an *fsm.Error or ErrNotLeader nothing has changed; after
// any other error the command may still take effect.
func (n *Node) Apply(ctx context.Context, command fsm.Command) (fsm.Result, error) {
	if n.leading() == 0 {
		return fsm.Result{}, ErrNotLeader
	}
	out := n.propose(ctx, command)
	return out.result, out.err
}

func (n *Node) propose(ctx context.Context, command fsm.Command) outcome {
	if command.At.IsZero() {
		command.At = time.Now()
	}
	data, err := fsm.Encode(command)
	if err != nil {
		return outcome{err: err}
	}
	var future raft.ApplyFuture
	if err := n.write(ctx, func() error { future = n.raft.Apply(data, 0); return future.Error() }); err != nil {
		return outcome{err: err}
	}
	return future.Response().(outcome)
}

// write runs something that appends to the log. Raft's futures take no
// context, so it runs on a goroutine that the caller may leave behind.
func (n *Node) write(ctx context.Context, write func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case n.writeSlots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-n.ctx.Done():
		return ErrNotLeader
	}
	if err := n.until(ctx, n.writes.enter); err != nil {
		if <-n.writeSlots; errors.Is(err, errClosed) {
			return ErrNotLeader
		}
		return err
	}
	done := make(chan error, 1)
	go func() {
		done <- write()
		n.writes.leave()
		<-n.writeSlots
	}()
	select {
	case err := <-done:
		if errors.Is(err, raft.ErrNotLeader) {
			return ErrNotLeader
		} else if err != nil {
			return fmt.Errorf("the change may or may not have been made: %w", err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-n.ctx.Done():
		return errClosed
	}
}

// A gate holds new writes back, so that the log stands still.
type gate struct {
	mu           sync.Mutex
	holds, under int
	changed      broadcast
}

func (g *gate) enter() (bool, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holds > 0 {
		return false, g.changed.next()
	}
	g.under++
	return true, nil
}

func (g *gate) leave() { g.add(&g.under, -1) }

func (g *gate) hold() (release func()) {
	g.add(&g.holds, 1)
	return func() { g.add(&g.holds, -1) }
}

func (g *gate) add(counter *int, delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if *counter += delta; *counter == 0 {
		g.changed.wake()
	}
}

func (g *gate) idle() (bool, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.under == 0, g.changed.next()
}
