/**
 * Both ends of a call, and the control requests that they need. It is not API.
 *
 * <p>Nothing here has a socket, a thread, a lock or a clock. The session passes in frames and the time, in milliseconds,
 * and holds its lock meanwhile. A table that needs a {@code tick} asks for it through its {@code alarm}.
 */
package io.github.soerouter.internal.calls;
