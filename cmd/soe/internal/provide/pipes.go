package provide

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/soe-router/soe/cmd/soe/internal/procgroup"
)

// Package exec can copy a program's input and output by itself, but cuts both silently. It
// closes the input when its source fails, which the program reads as a clean end. And it
// drops the output that a slow reader has not taken a second after the exit.

// lingerTimeout is how long in all an input or an output is waited for once the program has
// exited. Without a limit, a background process that has inherited it would keep the call open.
const lingerTimeout = time.Second

// An output is the reading end of a program's standard output or error.
type output struct {
	pipe   *os.File
	exited bool          // whether Read has noticed the program's exit
	left   time.Duration // of lingerTimeout
}

// noteExit may be called while a Read waits. On Windows, whose pipes have no deadlines,
// the output is read to its end.
func (o *output) noteExit() { _ = o.pipe.SetReadDeadline(time.Now()) }

func (o *output) Read(p []byte) (int, error) {
	if !o.exited {
		n, err := o.pipe.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		o.exited, o.left = true, lingerTimeout
	}
	start := time.Now()
	_ = o.pipe.SetReadDeadline(start.Add(o.left)) // noteExit has shown that it works
	n, err := o.pipe.Read(p)
	o.left -= time.Since(start)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, io.EOF
	}
	return n, err
}

// A process is one run of a program, with the copying of its input and output.
type process struct {
	cmd *exec.Cmd
	// ctx is that of cmd. kill ends it, and gives the reason.
	ctx  context.Context
	kill context.CancelCauseFunc

	childEnds []*os.File // of the pipes, which the parent closes once the program has them
	outputs   []*output
	copying   sync.WaitGroup // the goroutines that read outputs
}

// run runs the program, and returns once its output has been copied. If that or the
// reading of stdin fails, it kills the program and returns the cause. With guarded, the
// program is also killed if this process dies before all of stdin has been copied.
func (p *process) run(stdin io.Reader, guarded bool, stdout, stderr io.Writer) error {
	input, err := p.start(stdout, stderr)
	if err != nil {
		return err
	}
	if guarded {
		input.Guard()
	}
	// The goroutine ends with the call, which fails a Read of stdin that is waiting.
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		p.feed(input, stdin)
	}()

	err = p.cmd.Wait()
	for _, o := range p.outputs {
		o.noteExit()
	}
	if !guarded {
		p.awaitInput(fed)
	}
	p.copying.Wait()
	input.Abandon()
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	return err
}

// awaitInput gives a background process that has inherited the input time to take the rest
// of it. If there is no such process, feed ends at once.
func (p *process) awaitInput(fed <-chan struct{}) {
	select {
	case <-fed:
	case <-p.ctx.Done():
	case <-time.After(lingerTimeout):
	}
}

// start makes the pipes and starts the program.
func (p *process) start(stdout, stderr io.Writer) (input *procgroup.Input, err error) {
	defer func() {
		for _, end := range p.childEnds {
			_ = end.Close()
		}
	}()
	if p.cmd.Stdout, err = p.copyOutput(stdout); err != nil {
		return nil, err
	}
	if p.cmd.Stderr, err = p.copyOutput(stderr); err != nil {
		return nil, err
	}
	return procgroup.StartWithInput(p.cmd)
}

// copyOutput returns the writing end of a pipe, whose bytes it copies to w.
func (p *process) copyOutput(w io.Writer) (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{pipe: ours}
	p.childEnds, p.outputs = append(p.childEnds, theirs), append(p.outputs, o)
	p.copying.Go(func() {
		defer ours.Close()
		defer context.AfterFunc(p.ctx, func() { _ = ours.Close() })()
		if _, err := io.Copy(w, o); err != nil {
			p.kill(err)
		}
	})
	return theirs, nil
}

// feed copies the body to the program, which gets an end of input only after all of it.
func (p *process) feed(input *procgroup.Input, body io.Reader) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := body.Read(buffer)
		_, writeErr := input.Write(buffer[:n])
		switch {
		case writeErr != nil:
			return // the program reads no more, which is its own affair
		case errors.Is(readErr, io.EOF):
			input.Finish()
			return
		case readErr != nil:
			p.kill(readErr)
			return
		}
	}
}
