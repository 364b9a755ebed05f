package main

import (
	"context"
	"time"
)

const (
	sysSOE     = "soe"
	sysSOEConn = "soe-conn"
	sysNATS    = "nats"
	sysRelay   = "relay"
)

var allSystems = []string{sysSOE, sysSOEConn, sysNATS, sysRelay}

// callTimeout is the deadline of every call, in every system.
const callTimeout = 30 * time.Second

// A system is something to measure. Its clients run in child processes.
type system interface {
	// start starts the server's processes, in the parent.
	start(ctx context.Context, t *trial) (endpoint, error)
	// provide connects one provider, which echoes after the delay.
	provide(j job, delay time.Duration) (leave func() error, err error)
	// dial connects one caller.
	dial(j job) (caller, error)
}

// A caller is one connection, which takes its share of the shape's calls at once.
type caller interface {
	call(payload []byte) ([]byte, error)
	close() error
}

// An endpoint tells the clients where the server is.
type endpoint struct {
	Callers, Providers string
	Key                string
}

func systemNamed(name string) system {
	switch name {
	case sysNATS:
		return natsSystem{}
	case sysRelay:
		return relaySystem{}
	default:
		return soeSystem{netpoll: name == sysSOE}
	}
}
