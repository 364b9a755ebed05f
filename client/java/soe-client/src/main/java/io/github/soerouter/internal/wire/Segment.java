package io.github.soerouter.internal.wire;

import java.net.ProtocolException;
import java.nio.ByteBuffer;

/** The body of a STREAM frame. The data of a parsed one is valid only as long as its frame. */
public record Segment(int op, int flags, long caller, long provider, long number, long offset, long received, long limit, ByteBuffer data) {
    public static final int DATA = 1;
    public static final int CLOSE = 2;
    public static final int RESET = 3;
    public static final int REPLAY = 4;

    public static final int PROVIDER = 0x01;
    public static final int FIN = 0x02;
    public static final int ASK = 0x04;

    public static final int MAX_DATA = 32768;

    private static final int FIXED_SIZE = 50;

    /** Reads a segment. */
    public static Segment parse(ByteBuffer in) throws ProtocolException {
        if (in.remaining() < FIXED_SIZE || in.remaining() > FIXED_SIZE + MAX_DATA) {
            throw new ProtocolException("a segment has " + in.remaining() + " bytes");
        }
        Segment segment = new Segment(in.get(), in.get() & 0xFF, in.getLong(), in.getLong(), in.getLong(),
                in.getLong(), in.getLong(), in.getLong(), in.slice());
        if (segment.op < DATA || segment.op > REPLAY || segment.flags > (PROVIDER | FIN | ASK)
                || (segment.offset | segment.received | segment.limit) >>> 53 != 0) {
            throw new ProtocolException("a segment has a field that is out of range");
        }
        return segment;
    }

    /** Tells whether a flag is set. */
    public boolean has(int flag) {
        return (flags & flag) != 0;
    }

    int size() {
        return FIXED_SIZE + data.remaining();
    }

    void write(ByteBuffer out) {
        out.put((byte) op).put((byte) flags).putLong(caller).putLong(provider).putLong(number)
                .putLong(offset).putLong(received).putLong(limit).put(data.duplicate());
    }
}
