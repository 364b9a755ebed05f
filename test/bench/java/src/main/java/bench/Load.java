package bench;

import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.function.BiConsumer;
import java.util.stream.IntStream;

/** Keeps a number of calls in flight, checks each answer, and records their times. */
final class Load {
    /** Times are counted for each microsecond up to this, and longer ones together. */
    private static final int MAX_MICROS = 1_000_000;

    private final Messaging messaging;
    private final CountDownLatch stopped;
    /** How many calls took each time, or null while nothing is recorded. */
    private volatile AtomicIntegerArray histogram;
    private volatile boolean finishing;
    private long startedAt;

    Load(Messaging messaging, int inFlight, int size) {
        this.messaging = messaging;
        this.stopped = new CountDownLatch(inFlight);
        Random random = new Random();
        for (int i = 0; i < inFlight; i++) {
            byte[] payload = new byte[size];
            random.nextBytes(payload);
            new Chain(payload).next();
        }
    }

    void startRecording() {
        histogram = new AtomicIntegerArray(MAX_MICROS + 1);
        startedAt = System.nanoTime();
    }

    /** Stops recording, and returns the figures. */
    Map<String, Number> stopRecording() {
        AtomicIntegerArray counts = histogram;
        histogram = null;
        double seconds = (System.nanoTime() - startedAt) / 1e9;
        long count = IntStream.range(0, counts.length()).mapToLong(counts::get).sum();
        return Map.of("Count", count, "Seconds", seconds,
                "P50", timeOfRank(counts, count / 2), "P99", timeOfRank(counts, count * 99 / 100));
    }

    /** Starts no more calls, and waits for those in flight. */
    void finish() throws InterruptedException {
        finishing = true;
        stopped.await();
    }

    private static int timeOfRank(AtomicIntegerArray counts, long rank) {
        int micros = 0;
        for (long seen = counts.get(0); seen <= rank && micros < MAX_MICROS; seen += counts.get(micros)) {
            micros++;
        }
        return micros;
    }

    /** One call after another, each with a payload that differs from the last. */
    private final class Chain implements BiConsumer<byte[], Throwable> {
        private final byte[] payload;
        private long sentAt;

        Chain(byte[] payload) {
            this.payload = payload;
        }

        void next() {
            payload[0]++;
            sentAt = System.nanoTime();
            messaging.call(payload, this);
        }

        @Override
        public void accept(byte[] answer, Throwable error) {
            if (error != null || !Arrays.equals(answer, payload)) {
                System.err.println(error != null ? "a call failed: " + error : "an answer differs from its call");
                Runtime.getRuntime().halt(1);
            }
            AtomicIntegerArray counts = histogram;
            if (counts != null) {
                counts.incrementAndGet((int) Math.min(MAX_MICROS, (System.nanoTime() - sentAt) / 1000));
            }
            if (finishing) {
                stopped.countDown();
            } else {
                next();
            }
        }
    }
}
