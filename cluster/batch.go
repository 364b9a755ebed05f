package cluster

import (
	"context"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/soe-router/soe/fsm"
)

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
	if n.leading() == 0 {
		return nil, ErrNotLeader
	}
	entries := make([][]byte, len(commands))
	for i, command := range commands {
		if command.Term == 0 || command.Term != commands[0].Term {
			return nil, errors.New("the commands of a batch must name one term")
		}
		var err error
		if entries[i], err = fsm.Encode(command); err != nil {
			return nil, err
		}
	}
	// A channel carries the outcomes, because the write may outlive this call.
	outcomes := make(chan outcome, len(entries))
	err := n.write(ctx, func() error {
		futures := make([]raft.ApplyFuture, len(entries))
		for i, entry := range entries {
			futures[i] = n.raft.Apply(entry, 0)
		}
		for _, future := range futures {
			if err := future.Error(); err != nil {
				return err
			}
			outcomes <- future.Response().(outcome)
		}
		return nil
	})
	results := make([]fsm.Result, 0, len(entries))
	for range len(outcomes) {
		out := <-outcomes
		if out.err != nil {
			return results, out.err
		}
		results = append(results, out.result)
	}
	return results, err
}
