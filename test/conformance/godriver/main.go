// Command godriver is the conformance driver of the Go client, which docs/conformance.md
// describes. The runner also uses it as the other end of each check.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/conformance/protocol"
)

// A driver holds what commands refer to.
type driver struct {
	clients  table[string, *client.Client]
	commands table[int, context.CancelFunc]     // those that run, by id
	handlers table[int, chan *protocol.Command] // where each that waits gets its answer
	streams  table[int, *stream]
	// lastNumber counts handlers and streams.
	lastNumber atomic.Int64

	outputMu sync.Mutex // guards output
	output   *json.Encoder
}

// A table is a map that is safe for concurrent use. A missing key gives the zero value.
type table[K comparable, V any] struct{ sync.Map }

func (t *table[K, V]) get(key K) V {
	value, _ := t.Load(key)
	typed, _ := value.(V)
	return typed
}

func main() {
	d := &driver{output: json.NewEncoder(os.Stdout)}
	d.write(protocol.Message{Event: "ready", Name: "go", Transport: "tcp", Features: protocol.Features})
	for input := json.NewDecoder(os.Stdin); ; {
		var cmd protocol.Command
		if err := input.Decode(&cmd); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		ctx, cancel := context.WithCancel(context.Background())
		d.commands.Store(cmd.ID, cancel)
		go func() {
			defer d.commands.Delete(cmd.ID)
			defer cancel()
			reply, err := d.run(ctx, &cmd)
			reply.ID, reply.Error = cmd.ID, describe(err)
			d.write(reply)
		}()
	}
}

func (d *driver) write(m protocol.Message) {
	d.outputMu.Lock()
	defer d.outputMu.Unlock()
	_ = d.output.Encode(m) // it fails only once the runner has gone, which also ends the input
}

// describe returns an error as the runner reads it.
func describe(err error) *protocol.Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*client.Error](err); ok {
		return &protocol.Error{Code: string(e.Code), Message: e.Message, MaybeRan: e.MaybeRan}
	}
	return &protocol.Error{Code: "driver", Message: err.Error()}
}

// errorOf returns the error that a command asks for, if any.
func errorOf(cmd *protocol.Command) error {
	if cmd.Error == nil {
		return nil
	}
	return client.Errorf(client.Code(cmd.Error.Code), "%s", cmd.Error.Message)
}
