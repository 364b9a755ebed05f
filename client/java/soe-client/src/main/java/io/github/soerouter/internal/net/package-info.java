/** Addresses, transports and the search for a leader. It is not API. */
package io.github.soerouter.internal.net;
