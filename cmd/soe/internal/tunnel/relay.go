// Package tunnel carries TCP connections over streams. A [Forwarder] or [Stdio] is the
// caller's end of a tunnel, and [Handler] is the provider's.
//
// Both ends run the same relay (relay.go). It passes on a half-close as a half-close and
// a failure as a reset, each after the bytes that came before it, so that a connection
// that was cut never looks like one that ended.
package tunnel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
)

const (
	// lingerTimeout is how long a connection that has failed waits for the receiver of its
	// last bytes to read them.
	lingerTimeout = 10 * time.Second

	// Each direction reads into a small buffer of its own, and borrows a large one while
	// its reads would fill the small one. So most idle connections hold little memory.
	smallBuffer = 2 << 10
	largeBuffer = 128 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// A halfCloser is a connection whose sending side can end by itself.
type halfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

// A localConn is what a stream is relayed to: a TCP connection, or standard input and output.
type localConn interface {
	halfCloser
	// flush waits until the peer has the bytes that were written, so that a reset cannot
	// overtake them. It gives up when ctx ends or the peer has taken none for timeout.
	flush(ctx context.Context, timeout time.Duration)
	// close ends the connection, with a reset unless clean is set.
	close(clean bool)
}

// A relay copies bytes both ways between a stream and a local connection.
type relay struct {
	stream *client.Stream
	local  localConn
	// linger is lingerTimeout, except in tests.
	linger time.Duration
	// stopSending, if not nil, is closed once the local side's bytes are of no more use.
	// The relay then ends as soon as it has delivered those of the stream.
	stopSending <-chan struct{}
}

// A copyResult is how one direction ended. Both errors are nil after a clean end.
type copyResult struct{ readErr, writeErr error }

// run relays until both directions have ended, one side fails or ctx ends, and closes both
// sides. It returns nil if neither failed.
func (r relay) run(ctx context.Context) error {
	sent, received := make(chan copyResult, 1), make(chan copyResult, 1)
	go copyAndReport(r.stream, r.local, sent)
	go copyAndReport(r.local, r.stream, received)

	var (
		sentAll, receivedAll bool
		localErr, streamErr  error
		giveUp               <-chan time.Time
		stopSending          <-chan struct{}
	)
	// A side that cannot be written may still have bytes to be read, so the other direction
	// goes on. A side that cannot be read has nothing more to give.
	for sending, receiving := true, true; sending || receiving; {
		select {
		case result := <-sent:
			sending, sentAll = false, result == copyResult{}
			receiving = receiving && result.readErr == nil
			localErr, streamErr = cmp.Or(localErr, result.readErr), cmp.Or(streamErr, result.writeErr)
		case result := <-received:
			receiving, receivedAll = false, result == copyResult{}
			sending = sending && result.readErr == nil
			localErr, streamErr = cmp.Or(localErr, result.writeErr), cmp.Or(streamErr, result.readErr)
			stopSending = r.stopSending
		case <-stopSending:
			sending = false
		case <-giveUp:
			sending, receiving = false, false
		case <-ctx.Done():
			sending, receiving = false, false
			localErr = cmp.Or(localErr, context.Cause(ctx))
		}
		if giveUp == nil && cmp.Or(localErr, streamErr) != nil {
			giveUp = time.After(r.linger)
		}
	}

	failure := streamErr
	if failure == nil && localErr != nil {
		failure = client.Errorf(client.ErrReset, "%w", localErr)
	}
	_ = r.stream.CloseWithError(failure) // It fails only if the stream is closed already.
	if localErr == nil && (!sentAll || !receivedAll) {
		r.local.flush(ctx, r.linger)
	}
	r.local.close(receivedAll)
	return failure
}

// copyAndReport copies src and its end to dst, and reports how that went. If dst fails, it
// then discards src until that is closed: a peer that is stuck in a write might never read
// the bytes that are still due to it.
func copyAndReport(dst halfCloser, src io.Reader, done chan<- copyResult) {
	result := copyAll(dst, src)
	done <- result
	if result.writeErr != nil {
		_, _ = io.Copy(io.Discard, src)
	}
}

// copyAll copies src to dst, and half-closes dst if src ends cleanly.
func copyAll(dst halfCloser, src io.Reader) copyResult {
	small := make([]byte, smallBuffer)
	buf := small
	resize := func(large bool) {
		switch {
		case large && len(buf) == smallBuffer:
			buf = largeBuffers.Get().(*[largeBuffer]byte)[:]
		case !large && len(buf) == largeBuffer:
			largeBuffers.Put((*[largeBuffer]byte)(buf))
			buf = small
		}
	}
	defer resize(false)
	for {
		n, readErr := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return copyResult{writeErr: err}
			}
		}
		switch {
		case errors.Is(readErr, io.EOF):
			return copyResult{writeErr: dst.CloseWrite()}
		case readErr != nil:
			return copyResult{readErr: readErr}
		}
		resize(n >= smallBuffer)
	}
}

// worthReporting is false for nil and for a reset, which is an everyday way for a program
// to end a connection.
func worthReporting(err error) bool { return err != nil && !errors.Is(err, client.ErrReset) }
