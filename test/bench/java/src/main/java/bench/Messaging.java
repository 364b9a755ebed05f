package bench;

import java.time.Duration;
import java.util.function.BiConsumer;

/** One connection to the system that is measured. */
interface Messaging {
    String SERVICE = "echo";
    String PROVIDER = "provider";
    Duration TIMEOUT = Duration.ofSeconds(30);

    /** Starts a call, and later gives {@code done} its answer, or else null and its failure. */
    void call(byte[] payload, BiConsumer<byte[], Throwable> done);
}
