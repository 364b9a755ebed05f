package socket

// hookRounds reports false, because netpoll's kqueue loop has no hook between rounds.
func hookRounds(*poller) bool { return false }
