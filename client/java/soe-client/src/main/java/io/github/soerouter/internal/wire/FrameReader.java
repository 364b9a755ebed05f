package io.github.soerouter.internal.wire;

import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.net.ProtocolException;
import java.nio.ByteBuffer;

/** Cuts a stream of bytes into frames. */
public final class FrameReader {
    private static final int LENGTH_BEFORE_LOGIN = 65536;
    private static final int ENVELOPE_ALLOWANCE = 131072;
    private static final int BUFFER_SIZE = 64 * 1024;

    /** Holds the unread bytes between its position and its limit. */
    private ByteBuffer buffer = ByteBuffer.allocate(BUFFER_SIZE).limit(0);
    private int maxLength = LENGTH_BEFORE_LOGIN;
    /** The size of the incomplete frame that {@link #next} last stopped at, or 0. */
    private int needed;

    /** Allows the frames that may follow a login. */
    public void allowPayload(int maxPayload) {
        maxLength = maxPayload + ENVELOPE_ALLOWANCE;
    }

    /** Reads once from the source. Call it only after {@link #next} has returned null. */
    public void fill(InputStream source) throws IOException {
        int capacity = Math.max(needed, BUFFER_SIZE);
        if (buffer.capacity() < capacity || buffer.capacity() > capacity && !buffer.hasRemaining()) {
            buffer = ByteBuffer.allocate(capacity).put(buffer).flip();
        } else if (buffer.position() > 0) {
            buffer.compact().flip();
        }
        int count = source.read(buffer.array(), buffer.limit(), buffer.capacity() - buffer.limit());
        if (count < 0) {
            throw new EOFException("the other end closed the connection");
        }
        buffer.limit(buffer.limit() + count);
    }

    /** Returns the next frame, or null if it is not complete yet. */
    public Frame next() throws ProtocolException {
        needed = 0;
        if (buffer.remaining() < Integer.BYTES) {
            return null;
        }
        int start = buffer.position();
        int length = buffer.getInt(start);
        if (length < Wire.MIN_LENGTH || length > maxLength) {
            throw new ProtocolException("a frame has the length " + Integer.toUnsignedString(length) + ", which is not SOE's protocol");
        }
        if (buffer.remaining() < Integer.BYTES + length) {
            needed = Integer.BYTES + length;
            return null;
        }
        buffer.position(start + Integer.BYTES);
        Header header = new Header(buffer.getChar(), buffer.get() & 0xFF, buffer.getChar(), buffer.get() & 0xFF,
                buffer.getShort(), buffer.get() & 0xFF, buffer.getInt());
        ByteBuffer body = buffer.slice(buffer.position(), length - Wire.MIN_LENGTH);
        buffer.position(buffer.position() + body.remaining());
        if (buffer.getShort() != Wire.LIMITER) {
            throw new ProtocolException("a frame does not end in its limiter");
        }
        if (header.kind() == 0) {
            throw new ProtocolException("a frame has an unknown kind");
        }
        if (header.has(Wire.NAMED) && header.kind() != Wire.REQUEST && header.kind() != Wire.OPEN) {
            throw new ProtocolException("a frame that is no REQUEST or OPEN is NAMED");
        }
        return new Frame(header, body);
    }
}
