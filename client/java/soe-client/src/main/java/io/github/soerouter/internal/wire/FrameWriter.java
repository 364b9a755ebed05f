package io.github.soerouter.internal.wire;

import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Deque;

/** Encodes frames into a queue of buffers, so that many of them leave in one write. It is not safe for concurrent use. */
public final class FrameWriter {
    private static final int CHUNK_SIZE = 64 * 1024;
    private static final int MAX_SPARE_CHUNKS = 4;
    private static final int HEADER_SIZE = 17;

    private final Runnable onPending;
    private final Deque<ByteBuffer> sealed = new ArrayDeque<>();
    private final Deque<ByteBuffer> spare = new ArrayDeque<>();
    /** The chunk that is being filled, or null. */
    private ByteBuffer open;
    private long pending;

    /** Makes a writer that runs {@code onPending} whenever its queue stops being empty. */
    public FrameWriter(Runnable onPending) {
        this.onPending = onPending;
    }

    /** Queues a control frame. */
    public void control(int code, int kind, int messageId, byte[] body) {
        begin(new Header(0, 0, 0, 0, code, kind, messageId), 0, body.length);
        end(body);
    }

    /** Queues a frame with an envelope. A large payload is not copied, so it must not change afterwards. */
    public void call(Header header, Envelope envelope) {
        envelope.writePrefix(begin(header, envelope.prefixSize(), envelope.payload().length));
        end(envelope.payload());
    }

    /** Queues a STREAM frame, with a copy of its data. */
    public void segment(int serviceId, Segment segment) {
        segment.write(begin(new Header(0, 0, 0, 0, serviceId, Wire.STREAM, 0), segment.size(), 0));
        end(Wire.EMPTY);
    }

    /** Returns how many bytes are queued. */
    public long pending() {
        return pending;
    }

    /** Removes and returns the first buffer of the queue, or null. */
    public ByteBuffer poll() {
        if (sealed.isEmpty()) {
            seal();
        }
        ByteBuffer first = sealed.poll();
        if (first != null) {
            pending -= first.remaining();
        }
        return first;
    }

    /** Takes back a buffer from {@link #poll} that has been written. */
    public void recycle(ByteBuffer buffer) {
        // A payload that was not copied is larger than a chunk, so it is never reused here.
        if (buffer.capacity() == CHUNK_SIZE && spare.size() < MAX_SPARE_CHUNKS) {
            spare.push(buffer.clear());
        }
    }

    /** Writes a frame's header, and returns a buffer with room for the first {@code prefixSize} bytes of its body. */
    private ByteBuffer begin(Header header, int prefixSize, int payloadSize) {
        if (pending == 0) {
            onPending.run();
        }
        int length = Wire.MIN_LENGTH + prefixSize + payloadSize;
        pending += Integer.BYTES + length;
        return room(HEADER_SIZE + prefixSize).putInt(length)
                .putShort((short) header.fromId()).put((byte) header.fromSn())
                .putShort((short) header.toId()).put((byte) header.toSn())
                .putShort((short) header.serviceId()).put((byte) header.type()).putInt(header.messageId());
    }

    private void end(byte[] payload) {
        if (payload.length > CHUNK_SIZE) {
            seal();
            sealed.add(ByteBuffer.wrap(payload));
        } else {
            room(payload.length).put(payload);
        }
        room(Short.BYTES).putShort(Wire.LIMITER);
    }

    private ByteBuffer room(int size) {
        if (open == null || open.remaining() < size) {
            seal();
            open = size <= CHUNK_SIZE && !spare.isEmpty() ? spare.pop() : ByteBuffer.allocate(Math.max(size, CHUNK_SIZE));
        }
        return open;
    }

    private void seal() {
        if (open != null) {
            sealed.add(open.flip());
            open = null;
        }
    }
}
