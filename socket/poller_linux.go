package socket

import "github.com/cloudwego/netpoll"

// hookRounds arranges for p.endRound to be called after each set of events, and
// reports whether it could.
func hookRounds(p *poller) bool { return wrapHandler(p, netpoll.EpollWait) }
