/**
 * The ends of streams. It is not API. Like the call tables, they have no socket, thread, lock or clock, and never block.
 */
package io.github.soerouter.internal.streams;
