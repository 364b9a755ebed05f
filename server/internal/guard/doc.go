// Package guard protects a node's public ports. A [Listener] takes each new
// connection through these steps before anything serves it:
//
//  1. It learns the client's real address, from a PROXY protocol header if the
//     connection comes from a trusted proxy.
//  2. It counts the connection in a [Limiter], and refuses one that is over a limit.
//  3. It does the TLS handshake, with [Certificates] that follow their files.
//
// The Limiter also counts failed logins, for the router, the console and the gateway.
package guard
