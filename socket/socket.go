package socket

import "errors"

// A Protocol is one layer of a connection's stack. The first layer is nearest
// to the wire. Calls of Decode never overlap on one connection, nor do calls
// of Encode, but a Decode may overlap an Encode.
type Protocol interface {
	// Decode, in the first layer, cuts one message off the front of the stream
	// and returns it with the number of bytes that it took. While the message
	// is incomplete it returns n == 0, and must leave in unchanged.
	//
	// A later layer is given one whole message of the layer below, and its n
	// is ignored.
	//
	// The message may share memory with in. An error ends the connection.
	Decode(in []byte) (msg []byte, n int, err error)

	// Encode appends the encoded form of msg to dst, and keeps neither.
	Encode(dst, msg []byte) ([]byte, error)
}

// A Processor acts on the messages of one connection.
type Processor interface {
	// Process is called for one message at a time, in order. It may change msg
	// in place. Both arguments are valid until it returns, and the server
	// flushes b. It must not block, since other connections share its thread.
	Process(b *Batch, msg []byte)

	// Closed is called exactly once, after the last Process, and never from
	// within Send, Close or Flush. err is the first reason for the end: io.EOF
	// (io.ErrUnexpectedEOF in the middle of a message), an error of the
	// network, of Decode or of this package, or the reason given to Close.
	// The remaining output is written after it returns, so it should be quick.
	Closed(err error)
}

// A MalformedProcessor is a Processor that is told when a layer refuses the
// input or a message exceeds Config.MaxInput. The connection ends when Malformed
// returns, and what it sent is still delivered.
type MalformedProcessor interface {
	Processor

	// Malformed is called at most once, in place of Process, with the reason.
	Malformed(b *Batch, err error)
}

// Accept sets up a new connection before any of its input is read. It may call
// Send and Close, which take effect when it returns. With no layers, each read
// is one message. A nil Processor refuses the connection.
type Accept func(c *Conn) ([]Protocol, Processor)

var (
	// ErrSlow means that a peer does not read its output fast enough. Send
	// returns it at Config.MaxOutput, and it ends a connection after
	// Config.WriteTimeout.
	ErrSlow = errors.New("socket: the peer does not read its output")
	// ErrIdle ends a connection that sent nothing for Config.IdleTimeout.
	ErrIdle = errors.New("socket: the peer has been silent for too long")
	// ErrTooLarge means that a message exceeds Config.MaxInput or a layer's limit.
	ErrTooLarge = errors.New("socket: message too large")
	// ErrPanic ends a connection whose Accept, Protocol or Processor panicked.
	ErrPanic = errors.New("socket: panic while serving the connection")
	// ErrClosed is returned by Send after Close, and is the reason that
	// Closed gets when Close was given none.
	ErrClosed = errors.New("socket: connection closed")
	// ErrServerClosed ends the connections of a Server that is closed, and is
	// returned by its Serve and Adopt.
	ErrServerClosed = errors.New("socket: server closed")
)
