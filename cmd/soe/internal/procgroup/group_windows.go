package procgroup

import (
	"os"
	"os/exec"
	"syscall"
)

// setProcessGroup makes cmd lead a new group. Windows cannot kill a group, so the
// processes that cmd starts outlive it.
func setProcessGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// startGuard does nothing, since Windows has no shell that could kill a group.
func startGuard(*exec.Cmd, *os.File) (release func()) { return func() {} }
