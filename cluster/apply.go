package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/cluster/internal/storage"
	"github.com/soe-router/soe/fsm"
)

// maxWrites bounds the writes that are under way. Further callers wait.
const maxWrites = 4096

// Apply commits a command and returns what the state made of it. A zero At is
// set to now. After an *fsm.Error or ErrNotLeader nothing has changed. After any
// other error the command may still take effect.
func (n *Node) Apply(ctx context.Context, command fsm.Command) (fsm.Result, error) {
	if n.leadingTerm() == 0 {
		return fsm.Result{}, ErrNotLeader
	}
	outcome := n.propose(ctx, command)
	return outcome.Result, outcome.Err
}

// ApplyBatch commits commands in order, each as a log entry of its own. It
// hands them all to Raft before it waits, so Raft stores and replicates them
// together. The commands must set At, and must all set the same Term.
//
// After an error it returns the results of the leading commands that are known
// to be applied, and the error is as Apply's for the rest.
//
// No command is applied unless all before it were. Raft refuses or loses an
// entry only when this node stops leading, and the state refuses a command in
// any term but its own. Raft's LeadershipTransfer would break that, because it
// refuses entries for a while within one term, so this package does not use it.
func (n *Node) ApplyBatch(ctx context.Context, commands []fsm.Command) ([]fsm.Result, error) {
	if n.leadingTerm() == 0 {
		return nil, ErrNotLeader
	}
	entries := make([][]byte, len(commands))
	for i, command := range commands {
		if command.Term == 0 || command.Term != commands[0].Term {
			return nil, errors.New("the commands of a batch must name one term")
		}
		entry, err := fsm.Encode(command)
		if err != nil {
			return nil, err
		}
		entries[i] = entry
	}
	// A channel carries the outcomes, because the write may outlive this call.
	outcomes := make(chan storage.Outcome, len(entries))
	err := n.write(ctx, func() error {
		futures := make([]raft.ApplyFuture, len(entries))
		for i, entry := range entries {
			futures[i] = n.raft.Apply(entry, 0)
		}
		for _, future := range futures {
			if err := future.Error(); err != nil {
				return err
			}
			outcomes <- future.Response().(storage.Outcome)
		}
		return nil
	})
	results := make([]fsm.Result, 0, len(entries))
	for range len(outcomes) {
		outcome := <-outcomes
		if outcome.Err != nil {
			return results, outcome.Err
		}
		results = append(results, outcome.Result)
	}
	return results, err
}

// propose is Apply without the check that this node has begun to lead.
func (n *Node) propose(ctx context.Context, command fsm.Command) storage.Outcome {
	if command.At.IsZero() {
		command.At = time.Now()
	}
	data, err := fsm.Encode(command)
	if err != nil {
		return storage.Outcome{Err: err}
	}
	var future raft.ApplyFuture
	err = n.write(ctx, func() error {
		future = n.raft.Apply(data, 0)
		return future.Error()
	})
	if err != nil {
		return storage.Outcome{Err: err}
	}
	return future.Response().(storage.Outcome)
}

// write runs a function that appends to the log and waits for Raft's answer.
// Raft's futures take no context, so it runs on a goroutine of its own, which
// keeps its slot even if the caller gives up.
func (n *Node) write(ctx context.Context, appendAndWait func() error) error {
	if err := n.beginWrite(ctx); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		done <- appendAndWait()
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

// beginWrite takes a slot and passes the gate. Nothing has been written yet, so
// a node that closes meanwhile can answer ErrNotLeader.
func (n *Node) beginWrite(ctx context.Context) error {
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
	err := n.waitUntil(ctx, n.writes.tryEnter)
	if err != nil {
		<-n.writeSlots
	}
	if errors.Is(err, errClosed) {
		return ErrNotLeader
	}
	return err
}

// A writeGate can hold new writes back, so that the log stops growing.
type writeGate struct {
	mu sync.Mutex // guards the fields below
	// pauses counts those who hold the gate closed, and active the writes that
	// have passed it and not yet ended.
	pauses, active int
	// changed fires when either count reaches zero.
	changed broadcast
}

// tryEnter is a condition that lets a write pass unless the gate is paused.
func (g *writeGate) tryEnter() (bool, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pauses > 0 {
		return false, g.changed.next()
	}
	g.active++
	return true, nil
}

func (g *writeGate) leave()  { g.add(&g.active, -1) }
func (g *writeGate) pause()  { g.add(&g.pauses, 1) }
func (g *writeGate) resume() { g.add(&g.pauses, -1) }

func (g *writeGate) add(counter *int, delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*counter += delta
	if *counter == 0 {
		g.changed.fire()
	}
}

// idle is the condition that no write is under way.
func (g *writeGate) idle() (bool, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.active == 0, g.changed.next()
}
