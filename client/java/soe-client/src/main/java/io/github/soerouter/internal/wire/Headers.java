package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** The headers of an envelope, and those of them that the protocol gives a meaning. */
public final class Headers {
    public static final String SELECT = "soe-select";
    public static final String FALLBACK = "soe-fallback";
    public static final String MESSAGE = "soe-message";
    public static final int MAX_SIZE = 65535;

    private static final String STREAM = "soe-stream";
    private static final int MAX_NAME = 255;
    private static final Pattern OFFER = Pattern.compile("[0-9]+ [0-9]+");

    private Headers() {}

    /**
     * Encodes headers.
     *
     * @throws IllegalArgumentException if one of them, or all together, are over the limits
     */
    public static byte[] encode(List<Map.Entry<String, String>> headers) {
        ByteArrayOutputStream out = new ByteArrayOutputStream();
        for (Map.Entry<String, String> header : headers) {
            byte[] name = header.getKey().getBytes(UTF_8);
            byte[] value = header.getValue().getBytes(UTF_8);
            if (name.length > MAX_NAME) {
                throw new IllegalArgumentException("a header's name may have at most 255 bytes");
            }
            out.write(name.length);
            out.writeBytes(name);
            out.write(value.length >> 8);
            out.write(value.length);
            out.writeBytes(value);
            if (out.size() > MAX_SIZE) {
                throw new IllegalArgumentException("the headers may have at most 65,535 bytes");
            }
        }
        return out.toByteArray();
    }

    /** Decodes the headers of a parsed envelope. */
    public static List<Map.Entry<String, String>> decode(byte[] encoded) {
        List<Map.Entry<String, String>> headers = new ArrayList<>();
        for (ByteBuffer in = ByteBuffer.wrap(encoded); in.hasRemaining();) {
            headers.add(Map.entry(Bytes.text(in, in.get() & 0xFF), Bytes.text(in, in.getChar())));
        }
        return headers;
    }

    /** Tells whether a header would mark a large call, as the first one of an OPEN or else of a REQUEST. */
    public static boolean isLargeCallMark(Map.Entry<String, String> header, boolean open) {
        return header.getKey().equals(STREAM) && (open ? header.getValue().equals("call") : OFFER.matcher(header.getValue()).matches());
    }

    /** Throws {@link BufferUnderflowException} if the last header is cut short. */
    static void check(byte[] encoded) {
        int at = 0;
        while (at < encoded.length) {
            at += 1 + (encoded[at] & 0xFF) + Short.BYTES;
            if (at <= encoded.length) {
                at += (encoded[at - 2] & 0xFF) << 8 | encoded[at - 1] & 0xFF;
            }
        }
        if (at > encoded.length) {
            throw new BufferUnderflowException();
        }
    }
}
