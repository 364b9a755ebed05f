// Package child starts processes in groups of their own. Ctrl-C then reaches only
// the parent, which decides how they end, and a kill takes their children too.
package child

import (
	"context"
	"os/exec"
	"time"
)

// Command is [exec.CommandContext] for a process in its own group, which is
// killed when ctx ends.
func Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	// A process that it left in the background may hold its output open for ever.
	cmd.WaitDelay = time.Second
	isolate(cmd)
	return cmd
}
