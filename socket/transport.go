package socket

import "io"

// A transport moves the bytes of one Conn. A pollTransport does that on a
// poller, and a netConnTransport on goroutines of its own.
type transport interface {
	// start begins to pass input to the Conn.
	start() error

	// tryWrite writes as much of q as the socket takes without blocking, and
	// returns the number of bytes. It does not remove them from q.
	tryWrite(q *queue) (int, error)

	// setBackgroundWrite(true) makes the transport the Conn's writer, which writes
	// the remaining output as the socket takes it. setBackgroundWrite(false) says
	// that no output remains. The caller holds Conn.writeMu.
	setBackgroundWrite(on bool)

	// pause carries out Conn.PauseInput. The caller holds Conn.readMu.
	pause(until <-chan struct{})

	// release is called once, when the Conn is closing. From then on input is
	// discarded. It returns the socket, for blocking writes, and a channel that is
	// closed when the input has ended.
	release() (w io.WriteCloser, inputEnded <-chan struct{})
}
