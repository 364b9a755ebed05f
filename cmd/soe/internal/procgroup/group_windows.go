package procgroup

import (
	"os/exec"
	"syscall"
)

// setProcessGroup makes cmd lead a new group. Windows cannot kill a group, so the
// processes that cmd starts outlive it.
func setProcessGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
