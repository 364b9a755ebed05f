// Package socket is a framework for servers that exchange messages over
// long-lived connections. A user stacks [Protocol] layers, which turn bytes
// into messages and back, and supplies a [Processor], which acts on them.
//
// # Serving
//
// [NewServer] makes a [Server]. [Server.Serve] takes its connections from a
// listener, and [Server.Adopt] takes a single one. The server calls an [Accept]
// function for each new [Conn] to get its layers and its Processor. From then
// on it decodes the input and calls Process once for each message.
//
// # Sending
//
// No method of a Conn waits for the peer. [Conn.Send] copies a message to the
// connection's output queue, whose size is limited. The queue is written when
// the [Batch] that was passed to Send is flushed, so that many messages share
// one system call. A Processor that cannot pass its input on as fast as it
// comes calls [Conn.PauseInput].
//
// # Transports
//
// On Linux and macOS, plain TCP is served by cloudwego/netpoll. A few pollers
// read, process and write for all sockets, and an idle connection holds no
// buffer and no goroutine. Any other net.Conn is served by two goroutines of
// its own, with the same behaviour.
//
// The pollers depend on unexported parts of one version of netpoll. In a
// program that is linked with another version, NewServer logs a warning and
// the server treats plain TCP like any other net.Conn.
package socket
