package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/internal/wait"
)

// dialTimeout bounds the connection to a provider's service.
const dialTimeout = 10 * time.Second

// Handler returns a handler that relays each stream to a new TCP connection to address.
// Nothing that a caller sends has a say in the address. report is told of each connection
// that cannot be made or is cut, and may be called concurrently.
func Handler(address string, report func(error)) client.StreamHandler {
	dialer := &net.Dialer{Timeout: dialTimeout}
	return handler{address: address, dial: dialer.DialContext, linger: lingerTimeout, report: report}.serve
}

// A handler is the provider's end of a tunnel.
type handler struct {
	address string
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	linger  time.Duration
	report  func(error)
}

// serve dials only after the stream was accepted. Before that, a dial that hangs would
// hold a place in the window, and enough of them would stall every other service.
func (h handler) serve(streamCtx context.Context, s *client.Stream) error {
	// The stream's context ends when the caller closes, but the service is still owed the
	// bytes before that. Only a stream that was cut puts a limit on the wait.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(streamCtx))
	defer cancel(nil)
	defer context.AfterFunc(streamCtx, func() {
		if cause := context.Cause(streamCtx); !errors.Is(cause, client.ErrReset) {
			wait.Sleep(ctx, h.linger)
			cancel(cause)
		}
	})()

	conn, err := h.dial(ctx, "tcp", h.address)
	if err != nil {
		h.report(fmt.Errorf("cannot reach the service: %w", err))
		return client.Errorf(client.ErrUnavailable, "the provider cannot reach its TCP service: %w", withoutAddresses(err))
	}
	err = relay{stream: s, local: newTCPConn(conn.(*net.TCPConn)), linger: h.linger, stopSending: streamCtx.Done()}.run(ctx)
	if worthReporting(err) {
		h.report(fmt.Errorf("a connection from %s was cut: %w", s.RemoteAddr(), err))
	}
	return err
}
