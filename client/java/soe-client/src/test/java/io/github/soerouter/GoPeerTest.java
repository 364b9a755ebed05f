package io.github.soerouter;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class GoPeerTest {
    record Order(long id, Instant placed, Duration delay, byte[] photo, List<String> tags, Map<String, Integer> counts,
            Optional<String> note) {}

    /** The Go program's services. The app's name is this interface's. */
    interface GoPeer {
        Order sample();

        Order zero();

        boolean isSample(Order order);

        int add(int a, int b);

        void refuse();

        String callBack(String app);
    }

    interface JavaPeer {
        Order echo(Order order);

        void ping();

        Order refuse();
    }

    @Test
    void valuesAndErrorsCrossBetweenJavaAndGoUnchanged() throws IOException {
        ProcessBuilder program = new ProcessBuilder(Node.goBuild("./client/java/soe-client/src/test/testdata/gopeer", "gopeer"),
                Node.shared().address, "gopeer");
        program.environment().put("SOE_KEY", Node.shared().addApp("gopeer").key());
        Process peer = program.start();
        Node.App app = Node.shared().addApp();
        try (SoeClient soe = app.builder().provide(JavaPeer.class, new Implementation()).connect()) {
            GoPeer go = soe.proxy(GoPeer.class, CallOptions.DEFAULT.withWait(true));
            Order sample = go.sample();
            assertEquals((1L << 62) + 1, sample.id());
            assertEquals(Instant.parse("2026-03-02T14:07:31.123456789Z"), sample.placed());
            assertEquals(Duration.ofMillis(1500), sample.delay());
            assertArrayEquals(new byte[] {0, -1, -2}, sample.photo());
            assertEquals(List.of("<é>", "🔑"), sample.tags());
            assertTrue(go.isSample(sample));

            Order zero = go.zero();
            assertEquals(List.of(0, List.of(), Map.of(), Optional.empty()),
                    List.of(zero.photo().length, zero.tags(), zero.counts(), zero.note()));
            assertFalse(go.isSample(zero));

            assertEquals(5, go.add(2, 3));
            assertEquals("the account is empty", Await.failure("no_funds", go::refuse).reason());
            assertEquals("true no_stock: sold out", go.callBack(app.name()));
        } finally {
            peer.destroyForcibly();
        }
    }

    private static final class Implementation implements JavaPeer {
        @Override
        public Order echo(Order order) {
            return order;
        }

        @Override
        public void ping() {}

        @Override
        public Order refuse() {
            throw new SoeException("no_stock", "sold out");
        }
    }
}
