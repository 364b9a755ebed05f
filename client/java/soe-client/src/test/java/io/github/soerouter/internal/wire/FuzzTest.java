package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.internal.net.Address;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;

/** Damaged input either parses or is refused in the declared way. Any other exception fails the test, which names its seed. */
class FuzzTest {
    private static final int ROUNDS = 3000;

    private interface Parser {
        void parse(byte[] input) throws IOException;
    }

    private static byte[] damage(byte[] valid, Random random) {
        byte[] bytes = random.nextInt(4) == 0 ? Arrays.copyOf(valid, random.nextInt(valid.length + 8)) : valid.clone();
        for (int changes = random.nextInt(4); changes > 0 && bytes.length > 0; changes--) {
            bytes[random.nextInt(bytes.length)] = (byte) (random.nextBoolean() ? random.nextInt(256) : random.nextInt(3) - 1);
        }
        return bytes;
    }

    private static void fuzz(byte[] valid, int rounds, Class<? extends Exception> refusal, Parser parser) {
        int refused = 0;
        for (int seed = 0; seed < rounds; seed++) {
            try {
                parser.parse(damage(valid, new Random(seed * 7919L)));
            } catch (IOException | RuntimeException e) {
                if (!refusal.isInstance(e)) {
                    throw new AssertionError("seed " + seed, e);
                }
                refused++;
            }
        }
        assertTrue(refused > 0 && refused < rounds, refused + " inputs were refused");
    }

    @Test
    void framesWithEnvelopesAndSegments() {
        FrameWriter writer = new FrameWriter(() -> {});
        writer.call(new Header(1, 2, 3, 4, 5, Wire.OPEN | Wire.NAMED, 6), new Envelope(7, 8, 9, 10, new byte[3],
                Headers.encode(List.of(Map.entry("a", "b"), Map.entry("é", ""))), "ann", new OpenPayload(1, true, new byte[2]).encode()));
        writer.segment(1, new Segment(Segment.DATA, Segment.FIN, 1, 2, 3, 4, 5, 6, ByteBuffer.allocate(5)));
        fuzz(Frames.bytesOf(writer), ROUNDS, ProtocolException.class, input -> {
            for (Frame frame : Frames.read(input, 1 + input.length % 40, 0)) {
                if (frame.header().kind() == Wire.STREAM) {
                    Segment.parse(frame.body());
                } else {
                    Envelope envelope = Envelope.parse(frame);
                    Headers.decode(envelope.headers());
                    OpenPayload.parse(envelope.payload());
                }
            }
        });
    }

    @Test
    void broadcastResultsAndDeliveryHeaders() {
        fuzz("\2\3ann\0\0\0\2hi\3\0\0\0\0\14{\"code\":\"x\"}".getBytes(UTF_8), ROUNDS, ProtocolException.class, BroadcastRows::parse);
        fuzz("17 1 1700000000000 shop * ann@chat".getBytes(UTF_8), ROUNDS, ProtocolException.class,
                input -> MessageHeader.parse(new String(input, UTF_8)));
    }

    @Test
    void greetingsAndLogins() {
        String json = "{'term':7,'nonce':'" + "A".repeat(43) + "=','nodes':['a'],'placement':[{'weight':1}],'session':9,'slots':1,"
                + "'max_payload':9,'heartbeat_ms':1,'services':[{'name':'a','id':1}]}";
        fuzz(json.replace('\'', '"').getBytes(UTF_8), ROUNDS, ProtocolException.class, input -> {
            JsonNode body = Json.parse(ByteBuffer.wrap(input));
            Login.of(body, Hello.of(body).features());
        });
    }

    @Test
    void keysAndSeeds() {
        String key = Credentials.parse("app").mint("ann@chat", Instant.ofEpochSecond(1), List.of("a"), true, true, "secret");
        fuzz(key.getBytes(UTF_8), 200, IllegalArgumentException.class, input -> Credentials.parse(new String(input, UTF_8)));
        fuzz("wss://[::1]:443/ws?a=b,ws://a.example".getBytes(UTF_8), ROUNDS, IllegalArgumentException.class,
                input -> Address.parseSeeds(new String(input, UTF_8)));
    }

    @Test
    void anErrorOfAnyTextFitsItsLimitAndKeepsWholeCharacters() {
        for (String unit : List.of("a", "é", "🔑", "\0")) {
            byte[] payload = new Failure("code", unit.repeat(20_001), true).encode(1024);
            assertTrue(payload.length <= 1024);
            assertEquals("[...]", Failure.parse(ByteBuffer.wrap(payload)).message().replace(unit, ""));
        }
    }

    @Test
    void onlyARequestOrAnOpenMayBeNamed() {
        FrameWriter out = new FrameWriter(() -> {});
        out.control(Wire.HEARTBEAT - 1, Wire.RESPONSE | Wire.NAMED, 1, Wire.EMPTY);
        assertThrows(ProtocolException.class, () -> Frames.drain(out));
    }
}
