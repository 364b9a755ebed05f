//go:build linux

package rig

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// maxOutput is how much of the end of a process's output is kept.
const maxOutput = 4 << 20

// An Output collects what a process writes. It is safe for concurrent use.
type Output struct {
	mu   sync.Mutex // guards text
	text []byte
}

// Write implements io.Writer. It never fails.
func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.text) > 2*maxOutput {
		o.text = bytes.Clone(o.text[len(o.text)-maxOutput:])
	}
	o.text = append(o.text, p...)
	return len(p), nil
}

// String returns what has been written, or at least the last 4 MiB of it.
func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

// A Process is a child that does not outlive the test, even one that crashes.
type Process struct {
	Stdout, Stderr Output

	t      T
	cmd    *exec.Cmd
	exited chan struct{}
}

// crashPattern matches what the runtime and soe print after a data race or a panic.
var crashPattern = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )|panicked|level=ERROR.*panic`)

// start runs cmd in ns until the test ends. A data race or a panic in it fails the test.
// The user's own SOE_ variables are hidden from it.
func start(t T, ns *namespace, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stderr = &p.Stderr
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SOE_") })
	cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, cmd.Env)
	// In a process group of its own, the child does not get the terminal's Ctrl-C.
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pdeathsig = true, syscall.SIGKILL
	Must(t, ns.do(cmd.Start))
	go func() {
		_ = cmd.Wait() // Process.Wait reports the exit code
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		log := p.Stderr.String()
		if at := crashPattern.FindStringIndex(log); at != nil {
			t.Errorf("%v raced or crashed:\n%.12000s", cmd.Args, log[at[0]:])
		}
	})
	return p
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL, and returns when the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Running reports whether the process has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the process to end, and returns its exit code, or -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		p.t.Fatalf("%v still runs after %v:\n%s", p.cmd.Args, Timeout, &p.Stderr)
	}
	return p.cmd.ProcessState.ExitCode()
}

// MustExit waits for the process to end, and ends the test unless it has the wanted exit code.
func (p *Process) MustExit(want int) (stdout, stderr string) {
	p.t.Helper()
	if code := p.Wait(); code != want {
		p.t.Fatalf("%v exited with %d, want %d:\n%s%s", p.cmd.Args, code, want, &p.Stdout, &p.Stderr)
	}
	return p.Stdout.String(), p.Stderr.String()
}

// WaitFor waits until the process has written text to its standard error.
func (p *Process) WaitFor(text string) {
	p.t.Helper()
	Eventually(p.t, func() error {
		if log := p.Stderr.String(); !strings.Contains(log, text) {
			return fmt.Errorf("%v has not said %q:\n%s", p.cmd.Args, text, log)
		}
		return nil
	})
}

// PeakMemory returns the most bytes that the process has had resident.
func (p *Process) PeakMemory() int {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	Must(p.t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	number, _, _ := strings.Cut(rest, "kB")
	kib, err := strconv.Atoi(strings.TrimSpace(number))
	Must(p.t, err)
	return kib << 10
}
