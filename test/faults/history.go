//go:build linux

package faults

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"
)

// An operation is one write or read of a register. No two writes have the same
// value, and a register starts as "".
type operation struct {
	register, value string
	write           bool
	call, done      time.Duration // when it started and ended
	outcome         outcome
}

// An outcome is what the client knows about an operation's effect.
type outcome int

const (
	succeeded outcome = iota
	refused           // it had no effect
	unknown           // it may take effect at any later time
)

// registerModel says that a read returns the value of the latest write.
var registerModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		op := input.(operation)
		return op.write || op.value == state, op.value
	},
}

// checkHistory returns nil if the history is linearizable, and has a read that saw a write.
func checkHistory(history []operation) error {
	seen := map[string]bool{}
	for _, op := range history {
		if !op.write && op.outcome == succeeded && op.value != "" {
			seen[op.value] = true
		}
	}
	if len(seen) == 0 {
		return errors.New("no admin read saw a write, so the history shows nothing")
	}
	registers := map[string][]porcupine.Operation{}
	for _, op := range history {
		// A write with an unknown outcome that nobody read can always be put last. Leaving it out
		// spares the search a choice that doubles its work.
		if op.outcome == unknown && op.write && seen[op.value] {
			op.done = math.MaxInt64
		} else if op.outcome != succeeded {
			continue
		}
		registers[op.register] = append(registers[op.register], porcupine.Operation{Input: op, Call: int64(op.call), Return: int64(op.done)})
	}
	for name, ops := range registers {
		if result := porcupine.CheckOperationsTimeout(registerModel, ops, time.Minute); result != porcupine.Ok {
			return fmt.Errorf("the %d admin operations on %s are not shown to be linearizable: %s", len(ops), name, result)
		}
	}
	return nil
}
