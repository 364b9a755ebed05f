package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.fasterxml.jackson.databind.DeserializationFeature;
import java.io.IOException;
import java.lang.reflect.Type;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class CodecTest {
    record Point(int x, List<String> tags) {}

    private static Object decode(String json, Type type) throws IOException {
        return Codec.json().decode(Await.bytes(json), type);
    }

    @Test
    void anEmptyPayloadIsTheEmptyValue() throws IOException {
        assertEquals(List.of(0, false, "", List.of(), Map.of(), Optional.empty(), new Point(0, List.of())),
                List.of(decode("", int.class), decode("", boolean.class), decode("", String.class), decode("", List.class),
                        decode("", Map.class), decode("", Optional.class), decode("", Point.class)));
        assertNull(decode("", Instant.class));
    }

    @Test
    void whatGoRefusesIsRefused() {
        for (String json : List.of("{\"x\":1.5}", "{\"x\":\"1\"}", "{\"x\":4294967296}", "{} {}", "[]")) {
            assertThrows(IOException.class, () -> decode(json, Point.class), json);
        }
    }

    @Test
    void aTimeKeepsItsOffset() throws IOException {
        String json = "\"2026-03-02T14:07:00+05:30\"";
        assertEquals(json, Await.text(Codec.json().encode(decode(json, OffsetDateTime.class), OffsetDateTime.class)));
    }

    @Test
    void theUsersSettingsComeLast() {
        Codec strict = Codec.json(json -> json.enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES));
        assertThrows(IOException.class, () -> strict.decode(Await.bytes("{\"y\":1}"), Point.class));
    }
}
