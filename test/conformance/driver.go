//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/soe-router/soe/test/conformance/protocol"
	"github.com/soe-router/soe/test/rig"
)

// maxEvents bounds the events of one client that a check has yet to take.
const maxEvents = 1024

// A driver is a running driver program. It is safe for concurrent use.
type driver struct {
	// ready is its first line.
	ready  protocol.Message
	stderr rig.Output
	// ctx ends when the program has ended or broken the driver protocol, with that as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc
	exited chan struct{}

	inputMu sync.Mutex // guards input
	input   *json.Encoder

	mu sync.Mutex // guards the fields below
	// lastID counts commands and clients.
	lastID  int
	replies map[int]chan protocol.Message
	events  map[string]eventQueues // by client
}

// eventQueues has the events of one client, by their kind.
type eventQueues = map[string]chan protocol.Message

// readyAdvice names the usual reasons why a driver's first line does not come.
const readyAdvice = "A driver must flush its standard output after each line, and its whole command must be one quoted argument."

// startDriver runs a shell command until t ends, and waits up to timeout for its first line.
func startDriver(t rig.T, command string, timeout time.Duration) *driver {
	d := &driver{exited: make(chan struct{}), replies: map[int]chan protocol.Message{}, events: map[string]eventQueues{}}
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	cmd := exec.CommandContext(d.ctx, "sh", "-c", command)
	cmd.Stderr, cmd.WaitDelay = &d.stderr, time.Second
	// The whole process group is killed, since the shell may have started the driver as its child.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	rig.Must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(d.kill)
	d.input = json.NewEncoder(stdin)

	first := make(chan protocol.Message, 1)
	d.replies[0] = first // the first line has no id
	go func() {
		defer close(d.exited)
		d.cancel(d.read(stdout))
		_ = cmd.Wait() // the cause of d.ctx says more than the exit code
	}()
	select {
	case d.ready = <-first:
	case <-d.exited:
		t.Fatalf("%s: %v%s", command, context.Cause(d.ctx), d.stderrTail())
	case <-time.After(timeout):
		t.Fatalf("%s: the driver wrote no line with the event ready in %v. %s%s", command, timeout, readyAdvice, d.stderrTail())
	}
	if err := checkReady(d.ready); err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return d
}

func checkReady(ready protocol.Message) error {
	if ready.Name == "" || ready.Transport != "tcp" && ready.Transport != "websocket" {
		return errors.New(`the event ready needs a name, and the transport "tcp" or "websocket"`)
	}
	for _, feature := range ready.Features {
		if !slices.Contains(protocol.Features, feature) {
			return fmt.Errorf("there is no feature %q; there are %s", feature, strings.Join(protocol.Features, ", "))
		}
	}
	return nil
}

// has reports whether the driver's client has an optional feature. All have "".
func (d *driver) has(feature string) bool {
	return feature == "" || slices.Contains(d.ready.Features, feature)
}

// kill ends the program with SIGKILL, and waits for that.
func (d *driver) kill() {
	d.cancel(errors.New("the driver was killed"))
	<-d.exited
}

// stderrTail returns the last lines of the program's standard error under a heading, or "".
func (d *driver) stderrTail() string {
	const shown = 20
	if d.ctx.Err() != nil {
		<-d.exited // its last lines may still be in the pipe
	}
	text := strings.TrimSpace(d.stderr.String())
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return "\nthe driver's standard error:\n  " + strings.Join(lines[max(len(lines)-shown, 0):], "\n  ")
}

// read hands out the program's lines, and returns why there are no more.
func (d *driver) read(stdout io.Reader) error {
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, protocol.MaxLine)
	for lines.Scan() {
		var m struct {
			protocol.Message
			// Op is set only in a command, which would otherwise pass as its own reply.
			Op string `json:"op"`
		}
		if err := json.Unmarshal(lines.Bytes(), &m); err != nil {
			return fmt.Errorf("the driver wrote %.200q: %w", lines.Bytes(), err)
		}
		if m.Op != "" {
			return fmt.Errorf("the driver wrote a command, but a reply has no op: %.200s", lines.Bytes())
		}
		select {
		case d.queueOf(m.Message) <- m.Message:
		default:
			return fmt.Errorf("the driver wrote a line that nothing waits for: %.200s", lines.Bytes())
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("reading the driver's output: %w", err)
	}
	return errors.New("the driver has exited")
}

// queueOf returns the channel that a line belongs in, or nil.
func (d *driver) queueOf(m protocol.Message) chan protocol.Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	if queues := d.events[m.Client]; queues != nil && m.Event != "" {
		return queues[m.Event]
	}
	if (m.ID == 0) != (m.Event == "ready") {
		return nil
	}
	reply := d.replies[m.ID]
	delete(d.replies, m.ID)
	return reply
}

// addClient returns a name for a new client, and the queues of its events.
func (d *driver) addClient() (string, eventQueues) {
	queues := eventQueues{}
	for _, event := range []string{"request", "canceled", "stream", "renew", "presence"} {
		queues[event] = make(chan protocol.Message, maxEvents)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastID++
	name := fmt.Sprint("c", d.lastID)
	d.events[name] = queues
	return name, queues
}

// send writes a command, and returns its id and where its reply comes.
func (d *driver) send(cmd protocol.Command) (int, chan protocol.Message) {
	reply := make(chan protocol.Message, 1)
	d.mu.Lock()
	d.lastID++
	cmd.ID = d.lastID
	d.replies[cmd.ID] = reply
	d.mu.Unlock()

	// A driver that does not read is killed, which ends the write.
	stuck := time.AfterFunc(rig.Timeout, func() { d.cancel(errors.New("the driver does not read its input")) })
	defer stuck.Stop()
	d.inputMu.Lock()
	defer d.inputMu.Unlock()
	_ = d.input.Encode(cmd) // it fails only when the program has ended, which ends d.ctx
	return cmd.ID, reply
}
