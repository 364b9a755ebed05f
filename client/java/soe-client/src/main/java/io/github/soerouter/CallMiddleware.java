package io.github.soerouter;

import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/**
 * Wraps outgoing calls. It runs on the thread that makes the call.
 *
 * <pre>{@code builder.callMiddleware((call, next) -> next.apply(call.withHeader("tenant", tenant)))}</pre>
 */
@FunctionalInterface
public interface CallMiddleware {
    /** Passes the call, or a changed one, to {@code next} and returns the answer. It may also answer or throw by itself. */
    CompletableFuture<byte[]> intercept(Call call, Function<Call, CompletableFuture<byte[]>> next);
}
