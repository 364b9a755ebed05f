package io.github.soerouter.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;

/** The vectors that all clients share. */
class VectorsTest {
    private static final HexFormat HEX = HexFormat.of();

    private interface Check {
        void accept(JsonNode vector) throws IOException;
    }

    private static Stream<DynamicTest> vectors(String file, Check valid, Check invalid) throws IOException {
        JsonNode all = new ObjectMapper().readTree(Path.of("../../../test/conformance/vectors", file + ".json").toFile());
        List<DynamicTest> tests = new ArrayList<>();
        Map.of("valid", valid, "invalid", invalid).forEach((list, check) -> {
            assertFalse(all.path(list).isEmpty());
            all.get(list).forEach(v -> tests.add(DynamicTest.dynamicTest(list + ": " + text(v, "name"), () -> check.accept(v))));
        });
        return tests.stream();
    }

    private static String text(JsonNode node, String field) {
        return node.path(field).asText();
    }

    private static byte[] hex(JsonNode node, String field) {
        return HEX.parseHex(text(node, field));
    }

    private static Header header(JsonNode vector) {
        JsonNode h = vector.get("header");
        return new Header(h.get("from_id").asInt(), h.get("from_sn").asInt(), h.get("to_id").asInt(), h.get("to_sn").asInt(),
                h.get("service").asInt(), h.get("kind").asInt() | h.get("flags").asInt(), (int) h.get("message_id").asLong());
    }

    private static Frame frame(JsonNode vector) throws IOException {
        return Frames.read(hex(vector, "frame"), 1, 0).get(0);
    }

    private static void assertWrites(JsonNode vector, Consumer<FrameWriter> write) {
        FrameWriter writer = new FrameWriter(() -> {});
        write.accept(writer);
        assertEquals(text(vector, "frame"), HEX.formatHex(Frames.bytesOf(writer)));
    }

    @TestFactory
    Stream<DynamicTest> frames() throws IOException {
        return vectors("frames", v -> {
            Header header = header(v);
            assertEquals(new Frame(header, ByteBuffer.wrap(hex(v, "body"))), frame(v));
            if (header.fromId() == 0) {
                assertWrites(v, out -> out.control(header.serviceId(), header.type(), header.messageId(), hex(v, "body")));
            }
        }, v -> assertThrows(ProtocolException.class, () -> frame(v)));
    }

    @TestFactory
    Stream<DynamicTest> envelopes() throws IOException {
        return vectors("envelopes", v -> {
            JsonNode e = v.get("envelope");
            List<Map.Entry<String, String>> headers = new ArrayList<>();
            e.get("headers").forEach(pair -> headers.add(Map.entry(pair.get(0).asText(), pair.get(1).asText())));
            Envelope envelope = new Envelope(e.get("caller").asLong(), e.get("slot").asInt(), (int) e.get("epoch").asLong(),
                    e.get("timeout").asLong(), text(e, "key").getBytes(UTF_8), Headers.encode(headers),
                    header(v).has(Wire.NAMED) ? text(e, "endpoint") : null, hex(e, "payload"));
            assertWrites(v, out -> out.call(header(v), envelope));
            Envelope read = Envelope.parse(frame(v));
            assertWrites(v, out -> out.call(header(v), read));
            assertEquals(headers, Headers.decode(read.headers()));
        }, v -> {
            Frame frame = frame(v);
            assertThrows(ProtocolException.class, () -> Envelope.parse(frame));
        });
    }

    @TestFactory
    Stream<DynamicTest> segments() throws IOException {
        return vectors("segments", v -> {
            JsonNode s = v.get("segment");
            Segment segment = new Segment(s.get("op").asInt(), s.get("flags").asInt(), s.get("caller").asLong(), s.get("provider").asLong(),
                    Long.parseUnsignedLong(text(s, "number")), s.get("offset").asLong(), s.get("received").asLong(),
                    s.get("limit").asLong(), ByteBuffer.wrap(hex(s, "data")));
            assertWrites(v, out -> out.segment(s.get("service").asInt(), segment));
            assertEquals(segment, Segment.parse(frame(v).body()));
        }, v -> {
            Frame frame = frame(v);
            assertThrows(ProtocolException.class, () -> Segment.parse(frame.body()));
        });
    }

    @TestFactory
    Stream<DynamicTest> keys() throws IOException {
        return vectors("keys", v -> assertEquals(text(v, "public_key"), Credentials.parse(text(v, "key")).publicKey()),
                v -> assertNotEquals(text(v, "public_key"), Credentials.parse(text(v, "key")).publicKey()));
    }

    @TestFactory
    Stream<DynamicTest> signatures() throws IOException {
        Function<JsonNode, String> sign = v -> Credentials.parse(text(v, "key"))
                .signLogin(AppAddress.parse(text(v, "address")), Base64.getDecoder().decode(text(v, "nonce")));
        return vectors("signatures", v -> assertEquals(text(v, "signature"), sign.apply(v)),
                v -> assertNotEquals(text(v, "signature"), sign.apply(v)));
    }

    @TestFactory
    Stream<DynamicTest> endpointKeys() throws IOException {
        return vectors("endpoint_keys", v -> {
            JsonNode claims = v.get("claims");
            String key = text(v, "key");
            Credentials app = Credentials.parse(text(v, "app_key"));
            assertEquals(key, app.mint(text(claims, "address"), Instant.ofEpochSecond(claims.get("expires").asLong()),
                    claims.has("may_call") ? Json.texts(claims.get("may_call")) : null, claims.path("several").asBoolean(),
                    claims.path("list").asBoolean(), key.substring(key.lastIndexOf('.') + 1)));
            Credentials.Certificate certificate = Credentials.parse(key).certificate();
            assertEquals(text(claims, "address"), certificate.address().toString());
            assertTrue(certificate.isSignedBy(app.publicKey()));
            assertFalse(certificate.isSignedBy(Credentials.parse("another").publicKey()));
        }, v -> assertThrows(IllegalArgumentException.class, () -> Credentials.parse(text(v, "key"))));
    }

    @TestFactory
    Stream<DynamicTest> placement() throws IOException {
        Predicate<JsonNode> matches = v -> {
            List<Hello.Place> places = Hello.Place.listOf(v.get("placement"));
            return IntStream.range(0, places.size()).allMatch(i ->
                    Math.abs(places.get(i).score(AppAddress.parse(text(v, "endpoint"))) / v.get("scores").get(i).asDouble() - 1) < 1e-9);
        };
        return vectors("placement", v -> assertTrue(matches.test(v)), v -> assertFalse(matches.test(v)));
    }
}
