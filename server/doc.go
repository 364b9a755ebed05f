// Package server runs one SOE node inside a Go program. The command "soe server"
// is a thin layer of flags on top of it.
//
// [Start] opens the node's data folder and ports. [Node.WaitReady] waits until
// the node is a working member of its cluster, and [Node.Shutdown] stops it
// gracefully:
//
//	node, err := server.Start(server.Config{DataDir: dir, AdminKey: key})
//	if err != nil {
//		return err
//	}
//	defer node.Shutdown(context.Background())
//	if err := node.WaitReady(ctx); err != nil {
//		return err
//	}
//
// That is a cluster of one, on free loopback ports. For a cluster that survives
// the loss of a node, start three or more with the same Config.Peers and
// Config.ClusterKey.
//
// Other programs connect to [Node.ClientAddress]. The embedding program can do
// without the network, by giving [Node.Dial] to its clients as their Dialer.
// In a test, package soetest does all of this in one call.
//
// # The parts of a node
//
// This package only puts the parts together. Package cluster replicates the
// state and elects a leader. Package router logs clients in and routes their
// calls on the leader, and relays them to the leader on every other node.
// Clients reach the router in four ways:
//
//   - The client port carries the wire protocol over TCP or TLS.
//   - The HTTP port serves package console, which is itself a client of the
//     router, and also /metrics, /healthz and /readyz.
//   - The gateway port, which is optional, takes calls as HTTP requests and
//     carries the wire protocol in WebSockets.
//   - [Node.Dial] opens a connection in memory.
//
// All three ports share the node's TLS files and trusted proxies.
package server
