package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Gives tests the frames that a table has written, and makes what a table takes. */
public final class Frames {
    private Frames() {}

    /** Empties a writer, and returns its bytes. */
    public static byte[] bytesOf(FrameWriter writer) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        for (ByteBuffer chunk = writer.poll(); chunk != null; chunk = writer.poll()) {
            bytes.write(chunk.array(), chunk.position(), chunk.remaining());
            writer.recycle(chunk);
        }
        return bytes.toByteArray();
    }

    /** Empties a writer, and returns its frames. */
    public static List<Frame> drain(FrameWriter writer) throws IOException {
        return writer.pending() == 0 ? List.of() : read(bytesOf(writer), Integer.MAX_VALUE, 1 << 20);
    }

    /** Returns the whole frames in some bytes, which it reads in pieces of the given size. A payload of 0 is before a login. */
    public static List<Frame> read(byte[] bytes, int piece, int maxPayload) throws IOException {
        InputStream source = new ByteArrayInputStream(bytes) {
            @Override
            public synchronized int read(byte[] target, int offset, int length) {
                return super.read(target, offset, Math.min(length, piece));
            }
        };
        FrameReader reader = new FrameReader();
        if (maxPayload > 0) {
            reader.allowPayload(maxPayload);
        }
        List<Frame> frames = new ArrayList<>();
        while (source.available() > 0) {
            reader.fill(source);
            for (Frame frame = reader.next(); frame != null; frame = reader.next()) {
                frames.add(new Frame(frame.header(), ByteBuffer.wrap(Bytes.take(frame.body(), frame.body().remaining()))));
            }
        }
        return frames;
    }

    /** Returns a login with two slots, 100 bytes of credit, and the service "work" as id 1. */
    public static Login login(long session, String... features) {
        return new Login(session, 1, 5, 2, 100, 1024, 1000, Map.of(1, "work"), Set.of(features));
    }

    /** Reads JSON that is written with single quotes. */
    public static JsonNode json(String text) throws ProtocolException {
        return Json.parse(ByteBuffer.wrap(text.replace('\'', '"').getBytes(UTF_8)));
    }
}
