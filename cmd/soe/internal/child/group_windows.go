package child

import (
	"os/exec"
	"syscall"
)

// Windows cannot kill a group, so there a process's own children outlive it.
func isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
