package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/soe-router/soe/internal/wait"
)

// A process is a child of one trial.
type process struct {
	role     role
	cmd      *exec.Cmd
	log      string // the file that holds its stderr
	commands io.Writer
	replies  chan reply
	exited   chan struct{} // closed once the process has been waited for
}

// startProcess starts cmd, with its stderr in the file log.
func startProcess(r role, cmd *exec.Cmd, log string) (*process, error) {
	p := &process{role: r, cmd: cmd, log: log, replies: make(chan reply, 1), exited: make(chan struct{})}
	stderr, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer stderr.Close()
	cmd.Stderr = stderr
	p.commands, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		lines := json.NewDecoder(stdout)
		for {
			var r reply
			if err := lines.Decode(&r); err != nil {
				break
			}
			select {
			case p.replies <- r:
			default: // no one has asked for this output
			}
		}
		_, _ = io.Copy(io.Discard, stdout)
		_ = cmd.Wait() // p.failure reports how it exited
	}()
	return p, nil
}

// command sends the child a command and waits for its reply.
func (p *process) command(ctx context.Context, command string) (reply, error) {
	// A child that cannot be written to has exited, which ends ctx with the cause.
	fmt.Fprintln(p.commands, command)
	return p.awaitReply(ctx)
}

func (p *process) awaitReply(ctx context.Context) (reply, error) {
	const replyTimeout = 3 * time.Minute
	select {
	case r := <-p.replies:
		return r, nil
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	case <-time.After(replyTimeout):
		return reply{}, fmt.Errorf("the %s has not answered for %v", p.role, replyTimeout)
	}
}

// awaitLog waits until the process has written the text to its stderr.
func (p *process) awaitLog(ctx context.Context, text string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, fmt.Errorf("%s has not said %q", p.cmd.Args[0], text))
	defer cancel()
	for {
		log, err := os.ReadFile(p.log)
		if err != nil || strings.Contains(string(log), text) {
			return err
		}
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

// failure describes a process that has exited.
func (p *process) failure() error {
	log, _ := os.ReadFile(p.log)
	return fmt.Errorf("the %s ended (%v): %s", p.role, p.cmd.ProcessState, strings.TrimSpace(string(log[max(len(log)-2000, 0):])))
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

// usage is the CPU time that some processes have used so far, and their memory
// now.
type usage struct {
	cpu      time.Duration // user and system
	resident int64         // bytes
}

func (p *process) usage() (usage, error) {
	pid := p.cmd.Process.Pid
	// This is how clock_getcpuclockid(3) names a process's clock. It counts
	// nanoseconds, where /proc counts hundredths of a second.
	clock := int32(^pid<<3 | 2)
	var cpu unix.Timespec
	if err := unix.ClockGettime(clock, &cpu); err != nil {
		return usage{}, fmt.Errorf("read the CPU time of the %s: %w", p.role, err)
	}
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return usage{}, err
	}
	var size, pages int64
	_, err = fmt.Sscan(string(statm), &size, &pages)
	return usage{time.Duration(cpu.Nano()), pages * int64(os.Getpagesize())}, err
}
