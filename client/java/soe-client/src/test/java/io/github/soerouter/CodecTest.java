package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.DeserializationFeature;
import java.io.IOException;
import java.lang.reflect.Type;
import java.math.BigDecimal;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class CodecTest {
    record Point(int x, List<String> tags) {}

    record Person(String name) {}

    static final class Bean {
        public int count;
    }

    interface Greeter {
        String one(Person person);

        String many(String text, Bean bean);
    }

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
        Codec strict = JacksonCodec.with(json -> json.enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES));
        assertThrows(IOException.class, () -> strict.decode(Await.bytes("{\"y\":1}"), Point.class));
    }

    @Test
    void aStringThatIsLeftOutIsEmptyAndOneThatIsNullStaysSo() throws IOException {
        assertEquals(new Person(""), decode("{}", Person.class));
        assertEquals(new Person(null), decode("{\"name\":null}", Person.class));
    }

    @Test
    void aNullArgumentIsTheEmptyValueAndANullAnswerIsNull() {
        Node.App app = Node.shared().addApp();
        Greeter greeter = new Greeter() {
            @Override
            public String one(Person person) {
                return person.name().isEmpty() ? null : "named";
            }

            @Override
            public String many(String text, Bean bean) {
                return text + bean.count;
            }
        };
        try (SoeClient soe = app.builder().provide(Greeter.class, greeter).connect()) {
            assertNull(soe.proxy(Greeter.class, app.name(), CallOptions.DEFAULT).one(null));
            assertEquals("\"0\"", Await.text(soe.call(app.name(), "many", Await.bytes("null"))));
            String reason = Await.failure(SoeException.BAD_REQUEST, () -> soe.call(app.name(), "one", Await.bytes("{\"name\":[]}")))
                    .reason();
            assertTrue(reason.endsWith(" at $.name"), reason);
        }
    }

    @Test
    void aDurationAndADecimalMayBeText() throws IOException {
        assertEquals(Duration.ofSeconds(2), decode("\"PT2S\"", Duration.class));
        assertEquals(new BigDecimal("1.10"), decode("\"1.10\"", BigDecimal.class));
    }
}
