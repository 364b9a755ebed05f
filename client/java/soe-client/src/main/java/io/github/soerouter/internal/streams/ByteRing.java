package io.github.soerouter.internal.streams;

import io.github.soerouter.internal.wire.Wire;
import java.nio.ByteBuffer;

/** A queue of bytes that grows as needed. */
final class ByteRing {
    private static final int MIN_CAPACITY = 512;

    /** Its length is 0 or a power of two. */
    private byte[] bytes = Wire.EMPTY;
    private int start;
    private int size;

    int size() {
        return size;
    }

    /** Appends the remaining bytes of a buffer. */
    void add(ByteBuffer source) {
        int needed = size + source.remaining();
        if (needed > bytes.length) {
            byte[] larger = new byte[Math.max(MIN_CAPACITY, Integer.highestOneBit(needed - 1) << 1)];
            size = take(larger, 0, size);
            bytes = larger;
            start = 0;
        }
        while (source.hasRemaining()) {
            int end = (start + size) & (bytes.length - 1);
            int count = Math.min(source.remaining(), bytes.length - end);
            source.get(bytes, end, count);
            size += count;
        }
    }

    /** Returns up to {@code max} of the bytes from an offset, without removing them. It stops early where the ring wraps. */
    ByteBuffer view(int offset, int max) {
        int from = (start + offset) & (bytes.length - 1);
        return ByteBuffer.wrap(bytes, from, Math.min(Math.min(max, size - offset), bytes.length - from));
    }

    /** Moves up to {@code max} bytes into an array, and returns their count. */
    int take(byte[] target, int offset, int max) {
        int total = Math.min(max, size);
        for (int done = 0; done < total;) {
            int count = Math.min(total - done, bytes.length - start);
            System.arraycopy(bytes, start, target, offset + done, count);
            drop(count);
            done += count;
        }
        return total;
    }

    void drop(int count) {
        size -= count;
        start = size == 0 ? 0 : (start + count) & (bytes.length - 1);
    }

    /** Frees the memory of an empty ring. */
    void trim() {
        if (size == 0) {
            bytes = Wire.EMPTY;
        }
    }
}
