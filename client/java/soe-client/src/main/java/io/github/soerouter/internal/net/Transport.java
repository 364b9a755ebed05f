package io.github.soerouter.internal.net;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;

/** A stream of bytes to a node. One thread reads, one writes, and any thread may close it. */
interface Transport {
    /** Connects, and blocks until that is done. */
    void connect() throws IOException;

    /** Returns the bytes that come, once it is connected. */
    InputStream input() throws IOException;

    /** Writes the remaining bytes of a buffer that has an array. The buffer is free again when this returns. */
    void write(ByteBuffer bytes) throws IOException;

    /** Cuts the connection without blocking, and so ends any connect, read or write. */
    void close();
}
