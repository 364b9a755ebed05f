package socket

// PauseInput stops reading from the connection until the channel is closed, so that TCP
// slows the peer down. The messages that have been read are still processed, and output
// that the socket does not take at once may wait too. It is for a Processor whose own
// output is full, and may only be called from Process. During a pause it does nothing.
func (c *Conn) PauseInput(until <-chan struct{}) { c.transport.pause(until) }
