package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

// errStopped is what the provider is told of a connection that a Forwarder cuts.
var errStopped = errors.New("the forwarder was stopped")

// An Opener opens the stream for one connection.
type Opener func(ctx context.Context) (*client.Stream, error)

// A Forwarder relays each TCP connection that it accepts to a new stream. Its methods are
// those of an http.Server.
type Forwarder struct {
	open   Opener
	report func(error)
	linger time.Duration

	// accepting ends at Shutdown or Close, and relaying at Close.
	accepting, relaying context.Context
	stopAccepting       context.CancelFunc
	stopRelaying        context.CancelCauseFunc

	// mu orders the start of a Serve against the end of accepting, so that nothing is added
	// to running once it may be waited for.
	mu      sync.Mutex
	running sync.WaitGroup // each Serve, and each connection
}

// NewForwarder returns a Forwarder that gets its streams from open. report is told of each
// connection that cannot be made or is cut, and may be called concurrently.
func NewForwarder(open Opener, report func(error)) *Forwarder {
	f := &Forwarder{open: open, report: report, linger: lingerTimeout}
	f.relaying, f.stopRelaying = context.WithCancelCause(context.Background())
	f.accepting, f.stopAccepting = context.WithCancel(f.relaying)
	return f
}

// Serve accepts connections from l, which must be a TCP listener, until Shutdown or Close.
// It then closes l and returns net.ErrClosed.
func (f *Forwarder) Serve(l net.Listener) error {
	f.mu.Lock()
	if f.accepting.Err() == nil {
		f.running.Add(1)
		defer f.running.Done()
	}
	f.mu.Unlock()
	defer l.Close()
	defer context.AfterFunc(f.accepting, func() { _ = l.Close() })()

	backoff := wait.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for f.accepting.Err() == nil {
		conn, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return net.ErrClosed
		case err != nil:
			// The usual cause is a lack of file descriptors, which passes.
			f.report(fmt.Errorf("cannot accept a connection: %w", err))
			wait.Sleep(f.accepting, backoff.Next())
		default:
			backoff.Reset()
			f.running.Go(func() { f.forward(newTCPConn(conn.(*net.TCPConn))) })
		}
	}
	return net.ErrClosed
}

// forward relays one connection, or resets it if it gets no stream.
func (f *Forwarder) forward(conn *tcpConn) {
	s, err := f.open(f.relaying)
	if err != nil {
		if f.relaying.Err() == nil {
			f.report(fmt.Errorf("cannot open a stream: %w", err))
		}
		conn.close(false)
		return
	}
	if err := (relay{stream: s, local: conn, linger: f.linger}).run(f.relaying); worthReporting(err) {
		f.report(fmt.Errorf("a connection was cut: %w", err))
	}
}

// Shutdown stops accepting, and waits until the connections have ended or ctx has.
func (f *Forwarder) Shutdown(ctx context.Context) error {
	f.mu.Lock()
	f.stopAccepting()
	f.mu.Unlock()
	done := make(chan struct{})
	go func() {
		f.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close stops accepting, and resets the connections at both of their ends.
func (f *Forwarder) Close() error {
	f.stopRelaying(errStopped)
	return f.Shutdown(context.Background())
}
