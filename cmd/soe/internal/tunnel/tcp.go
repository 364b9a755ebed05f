package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/soe-router/soe/internal/wait"
)

// A tcpConn is a TCP connection as a localConn. Its errors name no address, since they
// travel to the other end of the tunnel.
type tcpConn struct {
	conn *net.TCPConn

	// mu guards writeErr, and is held for the whole of a write.
	mu       sync.Mutex
	writeErr error
}

// newTCPConn arranges that the connection is reset unless it is closed cleanly. That
// includes the death of this process, after which the kernel would otherwise send a FIN.
func newTCPConn(conn *net.TCPConn) *tcpConn {
	_ = conn.SetLinger(0) // If the connection has failed already, the first read says so.
	return &tcpConn{conn: conn}
}

func (c *tcpConn) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	if errors.Is(err, io.EOF) && disconnected(c.conn) {
		// The kernel reports a reset only once. If a write got that report, a read sees a
		// clean end. EPIPE is what a write gets for a reset that came after a real FIN. The
		// lock is soon free, because no write blocks on a connection that is over.
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.writeErr != nil && !errors.Is(c.writeErr, syscall.EPIPE) {
			return n, c.writeErr
		}
	}
	return n, withoutAddresses(err)
}

func (c *tcpConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.conn.Write(p)
	c.writeErr = withoutAddresses(err)
	return n, c.writeErr
}

func (c *tcpConn) CloseWrite() error { return withoutAddresses(c.conn.CloseWrite()) }

func (c *tcpConn) flush(ctx context.Context, timeout time.Duration) {
	backoff := wait.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	left, deadline := unacknowledged(c.conn), time.Now().Add(timeout)
	for left > 0 && time.Now().Before(deadline) && !disconnected(c.conn) {
		if !wait.Sleep(ctx, backoff.Next()) {
			return
		}
		if now := unacknowledged(c.conn); now < left {
			left, deadline = now, time.Now().Add(timeout)
		}
	}
}

func (c *tcpConn) close(clean bool) {
	if clean {
		_ = c.conn.SetLinger(-1)
	}
	_ = c.conn.Close()
}

// withoutAddresses returns the cause of a network error, such as "connection refused".
func withoutAddresses(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsNotFound {
			return errors.New("no such host")
		}
		return errors.New("the lookup of its host failed")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
