package io.github.soerouter.internal.client;

import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** A future that gives its work up when anyone else completes it, as {@code cancel} and {@code orTimeout} do. */
public abstract class CancellableFuture<T> extends CompletableFuture<T> {
    /** Returns the future of a function of another's result. Unlike {@code thenApply}, it passes a cancellation back. */
    public static <S, T> CompletableFuture<T> map(CompletableFuture<S> source, Function<S, T> function) {
        CancellableFuture<T> mapped = new CancellableFuture<>() {
            @Override
            void giveUp() {
                source.cancel(false);
            }
        };
        source.thenApply(function).whenComplete(mapped::settle);
        return mapped;
    }

    CancellableFuture() {}

    /** Gives the work up. It may run more than once, and after the work has ended. */
    abstract void giveUp();

    /** Completes the future with the work's own result. */
    final void settle(T value, Throwable error) {
        if (error == null) {
            super.complete(value);
        } else {
            super.completeExceptionally(Errors.unwrap(error));
        }
    }

    @Override
    public final boolean cancel(boolean mayInterrupt) {
        return giveUpIf(super.cancel(mayInterrupt));
    }

    @Override
    public final boolean complete(T value) {
        return giveUpIf(super.complete(value));
    }

    @Override
    public final boolean completeExceptionally(Throwable error) {
        return giveUpIf(super.completeExceptionally(error));
    }

    private boolean giveUpIf(boolean completed) {
        if (completed) {
            giveUp();
        }
        return completed;
    }
}
