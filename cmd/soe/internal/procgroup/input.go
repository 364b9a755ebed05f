package procgroup

import (
	"os"
	"os/exec"
	"sync"
)

// An Input is the standard input of a process, for bytes whose beginning the process must
// not take for the whole. A pipe cannot carry an error, so the process's group is killed instead.
type Input struct {
	cmd     *exec.Cmd
	pipe    *os.File
	guarded bool
	release func() // ends the guard, if there is one
	once    sync.Once
}

// StartWithInput starts a process from Command. Finish or Abandon must be called on the result.
func StartWithInput(cmd *exec.Cmd) (*Input, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd.Stdin = theirs
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, err
	}
	return &Input{cmd: cmd, pipe: ours, release: func() {}}, nil
}

// Guard has the group killed if the input is abandoned. Where there is a /bin/sh, that
// includes the death of this process, which would otherwise close the pipe as Finish does.
// Guard must be called before the other methods, and before the process is waited for.
func (in *Input) Guard() { in.guarded, in.release = true, startGuard(in.cmd, in.pipe) }

// Write waits while the process does not read.
func (in *Input) Write(p []byte) (int, error) { return in.pipe.Write(p) }

// Finish gives the process the end of its input.
func (in *Input) Finish() { in.once.Do(in.close) }

// Abandon closes an input that has not been finished. If it is guarded, what is left of
// the group is killed first.
func (in *Input) Abandon() {
	in.once.Do(func() {
		if in.guarded {
			_ = in.cmd.Cancel() // the group may be gone
		}
		in.close()
	})
}

func (in *Input) close() {
	_ = in.pipe.Close() // nothing is buffered
	in.release()
}
