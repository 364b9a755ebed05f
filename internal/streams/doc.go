// Package streams is what a client remembers of its streams. The numbered stream
// rules that the comments cite are those under "Streams" in docs/protocol.md.
//
// A stream is opened by a call (open.go), so package calls makes sure that it
// reaches one instance, once. From then on its two ends exchange segments, which
// the router passes on and may lose. Each end keeps the bytes that the other has
// not acknowledged, and replays them on a new connection or when the router says
// so (send.go). It takes only the bytes that come next (receive.go).
//
// A [Stream] takes no byte to send for which the other end has not granted room
// (window.go). So whatever was written can be delivered without anybody reading it:
// a stream that is not read holds up no other, and closing never waits for a reader.
//
// Like package calls, which drives a [Table], this package has no sockets,
// goroutines, locks or clock. No method blocks. A [Watcher] is told when it is
// worth trying again.
package streams
