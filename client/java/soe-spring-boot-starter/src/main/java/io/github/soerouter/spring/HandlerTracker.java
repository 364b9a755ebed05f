package io.github.soerouter.spring;

import io.github.soerouter.HandlerMiddleware;
import io.github.soerouter.Request;
import io.github.soerouter.SoeException;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

/**
 * Knows whether any handler is at work, so that the application can drain while its client still makes calls. As an
 * executor it sees queued handlers and those of streams, and as middleware it sees those that answer later.
 */
final class HandlerTracker implements HandlerMiddleware {
    private static final long POLL_MILLIS = 10;

    private final AtomicInteger active = new AtomicInteger();
    /** Completes with whether the application has started. */
    private final CompletableFuture<Boolean> started = new CompletableFuture<>();

    /** Returns an executor that counts each task until it has run. */
    Executor track(Executor executor) {
        return task -> {
            active.incrementAndGet();
            try {
                executor.execute(() -> {
                    try {
                        task.run();
                    } finally {
                        active.decrementAndGet();
                    }
                });
            } catch (RuntimeException | OutOfMemoryError e) {
                active.decrementAndGet();
                throw e;
            }
        };
    }

    @Override
    public CompletableFuture<byte[]> intercept(Request request, Supplier<CompletableFuture<byte[]>> next) {
        // One call can arrive between the login and the pause that follows it.
        if (!started.join()) {
            throw new SoeException(SoeException.UNAVAILABLE, "the application did not start", false, null, null);
        }
        CompletableFuture<byte[]> answer = next.get();
        active.incrementAndGet();
        answer.whenComplete((result, error) -> active.decrementAndGet());
        return answer;
    }

    /** Lets handlers run, or refuses them for good. Only the first call counts. */
    void admit(boolean admitted) {
        started.complete(admitted);
    }

    /** Waits until the router has stopped sending calls and no handler is at work, and tells whether that came in time. */
    boolean awaitIdle(Future<?> paused, Duration timeout) throws InterruptedException {
        long start = System.nanoTime();
        while (!paused.isDone() || active.get() > 0) {
            if (Duration.ofNanos(System.nanoTime() - start).compareTo(timeout) >= 0) {
                return false;
            }
            Thread.sleep(POLL_MILLIS);
        }
        return true;
    }
}
