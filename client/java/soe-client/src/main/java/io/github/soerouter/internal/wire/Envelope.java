package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.net.ProtocolException;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;

/**
 * The body of a call, of its answer or of its CANCEL.
 *
 * @param headers the encoded headers, which {@link Headers} reads
 * @param name the endpoint that is called or is calling, or null in a frame without NAMED
 */
public record Envelope(long caller, int slot, int epoch, long timeout, byte[] key, byte[] headers, String name, byte[] payload) {
    private static final int FIXED_SIZE = 21;

    /** Returns the envelope of a provider's answer. */
    public static Envelope answer(long caller, int slot, byte[] payload) {
        return new Envelope(caller, slot, 0, 0, Wire.EMPTY, Wire.EMPTY, null, payload);
    }

    /** Reads the envelope of a frame, and copies its bytes. */
    public static Envelope parse(Frame frame) throws ProtocolException {
        ByteBuffer in = frame.body();
        try {
            long caller = in.getLong();
            int slot = in.getChar();
            int epoch = in.getInt();
            long timeout = Integer.toUnsignedLong(in.getInt());
            int keyLength = in.get() & 0xFF;
            int headersLength = in.getChar();
            byte[] key = Bytes.take(in, keyLength);
            byte[] headers = Bytes.take(in, headersLength);
            Headers.check(headers);
            String name = frame.header().has(Wire.NAMED) ? Bytes.text(in, in.get() & 0xFF) : null;
            return new Envelope(caller, slot, epoch, timeout, key, headers, name, Bytes.take(in, in.remaining()));
        } catch (BufferUnderflowException e) {
            throw new ProtocolException("an envelope does not fit its frame");
        }
    }

    int prefixSize() {
        return FIXED_SIZE + key.length + headers.length + (name == null ? 0 : 1 + name.length());
    }

    /** Writes all but the payload. */
    void writePrefix(ByteBuffer out) {
        out.putLong(caller).putShort((short) slot).putInt(epoch).putInt((int) timeout)
                .put((byte) key.length).putShort((short) headers.length).put(key).put(headers);
        if (name != null) {
            out.put((byte) name.length()).put(name.getBytes(US_ASCII));
        }
    }
}
