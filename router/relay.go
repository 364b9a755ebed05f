package router

import (
	"context"
	"net"
	"time"
)

const (
	dialTimeout    = 2 * time.Second
	redialInterval = 100 * time.Millisecond
	// relayLinger is how long one direction goes on after the other has ended.
	relayLinger = time.Second

	smallRelayBuffer, largeRelayBuffer = 2 << 10, 64 << 10
)

// relay joins a client to the leader until either closes or ctx ends. It
// reports false, with the client untouched, if the leader cannot be reached.
func (r *Router) relay(ctx context.Context, client net.Conn, address string) bool {
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	leader, err := r.cluster.DialLeader(dialing, address)
	cancel()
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

	up := make(chan struct{})
	go func() {
		defer close(up)
		pipe(leader, client)
	}()
	pipe(client, leader)
	<-up
	return true
}

// pipe copies until src ends or dst stalls. It then ends dst's input gently, so
// that a last GOAWAY is not lost to a reset.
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
	linger := time.Now().Add(relayLinger)
	if half, ok := dst.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		linger = time.Now()
	}
	_ = dst.SetReadDeadline(linger)
}
