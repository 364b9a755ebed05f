package io.github.soerouter;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;

/** Wraps handlers. It runs on the handler's thread, so it can set thread-local state around a {@link Handler}. */
@FunctionalInterface
public interface HandlerMiddleware {
    /**
     * Calls {@code next} and returns its answer, or refuses the request by throwing. The handler's failure is in the future
     * that {@code next} returns. For a stream, that future is complete at once, and the stream's handler runs afterwards.
     * A stream is refused unless {@code next} has been called. {@link Request#attributes} carries values to any kind of handler.
     */
    CompletableFuture<byte[]> intercept(Request request, Supplier<CompletableFuture<byte[]>> next) throws Exception;
}
