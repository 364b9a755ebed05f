package io.github.soerouter.internal.wire;

import java.net.ProtocolException;
import java.nio.ByteBuffer;

/**
 * The payload of an OPEN.
 *
 * @param fin whether the data is all that the caller sends
 */
public record OpenPayload(long number, boolean fin, byte[] data) {
    private static final int FIXED_SIZE = 9;

    /** Reads the payload of an OPEN. */
    public static OpenPayload parse(byte[] payload) throws ProtocolException {
        if (payload.length < FIXED_SIZE || payload.length > FIXED_SIZE + Segment.MAX_DATA) {
            throw new ProtocolException("the payload of an OPEN has " + payload.length + " bytes");
        }
        ByteBuffer in = ByteBuffer.wrap(payload);
        return new OpenPayload(in.getLong(), (in.get() & Segment.FIN) != 0, Bytes.take(in, in.remaining()));
    }

    /** Returns the payload. */
    public byte[] encode() {
        return ByteBuffer.allocate(FIXED_SIZE + data.length).putLong(number).put((byte) (fin ? Segment.FIN : 0)).put(data).array();
    }
}
