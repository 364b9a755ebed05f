package socket

// WriterIdle reports whether the connection has no writer. A writer would write
// new output without waiting for its batch.
func (c *Conn) WriterIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.writing
}

// NewServerForBuild is NewServer for a program with the given build information.
var NewServerForBuild = newServer

// OnPoller reports whether netpoll serves the connection.
func (c *Conn) OnPoller() bool {
	_, isNetConn := c.transport.(*netConnTransport)
	return !isNetConn
}
