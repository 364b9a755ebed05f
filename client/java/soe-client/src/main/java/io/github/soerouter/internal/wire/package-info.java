/** The formats of the protocol: frames, envelopes, segments, names and keys. It is not API. */
package io.github.soerouter.internal.wire;
