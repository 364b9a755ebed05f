package socket

import (
	"syscall"

	"github.com/cloudwego/netpoll"
)

// hookRounds arranges for p.endRound to be called after each set of ready
// sockets, and reports whether it could.
func hookRounds(p *poller) bool { return wrapHandler(p, netpoll.EpollWait, yieldProcessor) }

func yieldProcessor() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
