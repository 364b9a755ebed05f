/**
 * A session and its connections: logging in, failing over and leaving. It is not API.
 *
 * <p>One {@code SessionLock} guards all of a client's state. Four threads work under it: a connection's reader and writer,
 * the ticker, and the connector, which searches for a leader. None of them runs a user's code. That goes through the
 * {@code WorkerPool}, so heartbeats and failover never wait for it.
 */
package io.github.soerouter.internal.session;
