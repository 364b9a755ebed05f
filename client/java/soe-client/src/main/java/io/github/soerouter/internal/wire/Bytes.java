package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;

/** Reads runs of bytes from a buffer. Each method throws {@link BufferUnderflowException} if the run is not all there. */
final class Bytes {
    private Bytes() {}

    static byte[] take(ByteBuffer in, int length) {
        if (length < 0 || length > in.remaining()) {
            throw new BufferUnderflowException();
        }
        if (length == 0) {
            return Wire.EMPTY;
        }
        byte[] bytes = new byte[length];
        in.get(bytes);
        return bytes;
    }

    static String text(ByteBuffer in, int length) {
        return new String(take(in, length), UTF_8);
    }
}
