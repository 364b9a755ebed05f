package router

import (
	"context"
	"net"
	"time"
)

const (
	// dialTimeout bounds one attempt to reach the leader.
	dialTimeout = 2 * time.Second
	// relayLinger is how long one direction goes on after the other has ended.
	relayLinger = time.Second

	// A buffer starts small, and doubles whenever a read fills it.
	smallRelayBuffer, largeRelayBuffer = 2 << 10, 64 << 10
)

// dialLeader makes one attempt to open a stream to the leader.
func (r *Router) dialLeader(ctx context.Context, client string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return r.cluster.DialLeader(ctx, client)
}

// relay copies bytes between a client and the leader until either closes or ctx ends.
// It takes the place of a trunk while the leader may be of the first release. It
// reports false, with the client untouched, if the leader cannot be reached.
func (r *Router) relay(ctx context.Context, client net.Conn, address string) bool {
	leader, err := r.dialLeader(ctx, address)
	if err != nil {
		r.log.Debug("cannot relay a client", "address", address, "error", err)
		return false
	}
	closeBoth := func() {
		// Closing TLS writes an alert, which must not wait for a frozen peer.
		_, _ = client.SetDeadline(time.Now()), leader.SetDeadline(time.Now())
		_, _ = client.Close(), leader.Close()
	}
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()

	uploadDone := make(chan struct{})
	go func() {
		defer close(uploadDone)
		pipe(leader, client)
	}()
	pipe(client, leader)
	<-uploadDone
	return true
}

// pipe copies until src ends or dst stalls. It then closes only the write side
// of dst, so that a last GOAWAY is not lost to a reset.
func pipe(dst, src net.Conn) {
	buf := make([]byte, smallRelayBuffer)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			_ = dst.SetWriteDeadline(time.Now().Add(writeTimeout))
			if _, err := dst.Write(buf[:n]); err != nil {
				break
			}
		}
		if err != nil {
			break
		}
		if n == len(buf) && n < largeRelayBuffer {
			buf = make([]byte, 2*n) // idle clients, which are most, never get here
		}
	}
	// The deadline ends the pipe that reads from dst.
	deadline := time.Now()
	if half, ok := dst.(interface{ CloseWrite() error }); ok {
		if err := half.CloseWrite(); err == nil {
			deadline = deadline.Add(relayLinger)
		}
	}
	_ = dst.SetReadDeadline(deadline)
}
