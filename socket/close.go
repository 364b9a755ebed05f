package socket

import (
	"io"
	"sync"
	"time"
)

// lingerTimeout is how long a closed connection may take to write its remaining
// output and to see the peer's end.
const lingerTimeout = time.Second

// finish ends a closing connection. It runs once, on a goroutine of its own, so
// that Close can be called under any lock.
func (c *Conn) finish() {
	defer c.server.removeConn(c)

	// Taking readMu waits for a Process that is running.
	c.readMu.Lock()
	c.dropPartial()
	c.readMu.Unlock()

	c.mu.Lock()
	for _, t := range []*time.Timer{c.writeTimer, c.idleTimer} {
		if t != nil {
			t.Stop()
		}
	}
	c.mu.Unlock()

	c.notifyClosed()
	c.linger(c.transport.release())
}

func (c *Conn) notifyClosed() {
	defer c.recoverPanic()
	if c.processor != nil {
		c.processor.Closed(c.closeReason)
	}
}

// linger writes the remaining output and closes the socket. Closing with input
// unread would reset the connection and destroy output on its way, so the
// socket stays open until the peer has ended its side, or time is up.
func (c *Conn) linger(w io.WriteCloser, inputEnded <-chan struct{}) {
	closeSocket := sync.OnceFunc(func() { w.Close() })
	timeout := time.AfterFunc(lingerTimeout, closeSocket)
	defer func() {
		timeout.Stop()
		closeSocket()
		<-inputEnded
	}()

	rest := c.takeOutput()
	defer c.outBytes.Store(0)
	for !rest.empty() {
		n, err := w.Write(rest.front())
		if err != nil {
			return
		}
		rest.discard(n)
	}

	if halfCloser, ok := w.(interface{ CloseWrite() error }); ok {
		if err := halfCloser.CloseWrite(); err == nil {
			<-inputEnded
		}
		return
	}
	// Without CloseWrite the peer cannot learn that the output has ended, so it
	// will not close. Wait only until its input pauses.
	const quietPeriod = 50 * time.Millisecond
	for time.Since(c.LastRead()) < quietPeriod {
		select {
		case <-inputEnded:
			return
		case <-time.After(quietPeriod):
		}
	}
}
