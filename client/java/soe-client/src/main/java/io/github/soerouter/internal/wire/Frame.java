package io.github.soerouter.internal.wire;

import java.nio.ByteBuffer;

/** One frame. Its body is a view of the reader's buffer, and is valid only until that is filled again. */
public record Frame(Header header, ByteBuffer body) {}
