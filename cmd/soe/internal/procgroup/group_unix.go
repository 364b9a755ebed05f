//go:build unix

package procgroup

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// setProcessGroup makes cmd lead a new group, and makes cancelling it kill the whole
// group.
func setProcessGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error {
		err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if errors.Is(err, syscall.ESRCH) {
			return os.ErrProcessDone
		}
		return err
	}
}

// startGuard adds a shell to the group of cmd, which keeps the pipe open until release is
// called. If this process dies before that, the shell kills the group. There is no guard if
// the shell cannot be started, as in a container that has none.
func startGuard(cmd *exec.Cmd, pipe *os.File) (release func()) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return func() {}
	}
	defer theirs.Close()
	guard := exec.Command("/bin/sh", "-c", "read -r line || kill -s KILL 0") //nolint:noctx // release ends it
	guard.Env, guard.Stdin, guard.ExtraFiles = []string{}, theirs, []*os.File{pipe}
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: cmd.Process.Pid}
	err = guard.Start()
	return func() {
		defer ours.Close()
		if err == nil {
			_, _ = ours.WriteString("\n") // it may have been killed with its group
			_ = guard.Wait()
		}
	}
}
