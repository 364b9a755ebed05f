package socket

// Quiet reports whether no writer is at work, which would take along whatever is sent.
func (c *Conn) Quiet() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.writing
}
