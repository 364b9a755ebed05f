package socket

import "time"

// A Batch gathers the connections that have been sent to, so that each gets
// one write however many messages it was sent. The zero value is ready, and it
// can be used again after Flush. One goroutine may use it at a time, and it
// must not be copied while it holds connections.
type Batch struct {
	conns []*Conn   // the connections to flush
	now   time.Time // zero until Now is called
}

// Now reads the clock once per batch, and returns that time until Flush.
// A nil Batch reads it every time.
func (b *Batch) Now() time.Time {
	if b == nil {
		return time.Now()
	}
	if b.now.IsZero() {
		b.now = time.Now()
	}
	return b.now
}

// Flush starts the writing of all that was sent with b. It never waits for a
// peer: what a socket does not take at once is written in the background.
func (b *Batch) Flush() {
	if b == nil {
		return
	}
	for i, c := range b.conns {
		b.conns[i] = nil
		c.flush()
	}
	b.conns = b.conns[:0]
	b.now = time.Time{}
}
