package main

import (
	"context"
	"time"
)

// These are the names of the systems, as the flag -systems takes them.
const (
	sysSOE     = "soe"
	sysSOEConn = "soe-conn"
	sysNATS    = "nats"
	sysRelay   = "relay"
	// JetStream runs with a sync on every write, or with its default of one every two minutes.
	sysStreamSync = "jetstream-sync"
	sysStream     = "jetstream"
	// These are tunnels: three hops of socat, OpenSSH, and two hops of Go's reverse proxy.
	sysSocat   = "socat"
	sysOpenSSH = "openssh"
	sysProxy   = "proxy"
)

var (
	callSystems = []string{sysSOE, sysSOEConn, sysNATS, sysRelay}
	allSystems  = append(callSystems, sysStreamSync, sysStream, sysSocat, sysOpenSSH, sysProxy)
)

// callTimeout is the deadline of every call, in every system.
const callTimeout = 30 * time.Second

// A system is something to measure. Its clients run in child processes.
type system interface {
	// start starts the server's processes, in the parent.
	start(ctx context.Context, t *trial) (serverInfo, error)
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

// A poster is a caller whose post returns once the message is stored.
type poster interface {
	post(payload []byte) error
}

// A serverInfo tells the clients where the server is.
type serverInfo struct {
	Callers, Providers string // the address that each kind of client dials
	Key                string // the key of SOE's apps
	// Node is set only in the job of a JetStream server.
	Node *streamNode `json:",omitempty"`
}

func systemFor(s shape, name string) system {
	if s.Tunnel {
		return tunnels[name]
	}
	switch name {
	case sysNATS:
		return natsSystem{}
	case sysStream, sysStreamSync:
		return jetStreamSystem{}
	case sysRelay:
		return relaySystem{}
	default:
		return soeSystem{netpoll: name == sysSOE}
	}
}
