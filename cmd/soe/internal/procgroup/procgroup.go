// Package procgroup starts each child process in a process group of its own. Ctrl-C then
// reaches only the parent, which decides how the child ends, and killing the child also
// kills the processes that it started.
package procgroup

import (
	"context"
	"os/exec"
	"time"
)

// Command is [exec.CommandContext] for a process in its own group, which is
// killed when ctx ends.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	// Without a limit, Wait would hang on a background process that inherited the
	// child's output.
	cmd.WaitDelay = time.Second
	setProcessGroup(cmd)
	return cmd
}
