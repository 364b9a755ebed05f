package io.github.soerouter;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.function.Executable;

/** Waits for what another thread or process does, and checks failures. */
public final class Await {
    private static final long SECONDS = 30;

    private Await() {}

    /** Waits until a condition holds. */
    public static void until(BooleanSupplier condition) {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(SECONDS);
        while (!condition.getAsBoolean()) {
            assertTrue(System.nanoTime() < deadline, "the condition never held");
            LockSupport.parkNanos(2_000_000);
        }
    }

    /** Waits for a future's value. */
    public static <T> T value(CompletableFuture<T> future) {
        return future.copy().orTimeout(SECONDS, TimeUnit.SECONDS).join();
    }

    /** Checks that an action, or the future that it waits for, fails with a code, and returns that failure. */
    static SoeException failure(String code, Executable action) {
        Throwable thrown = assertThrows(Exception.class, action);
        boolean wrapped = thrown instanceof CompletionException || thrown instanceof IOException;
        SoeException failure = assertInstanceOf(SoeException.class, wrapped ? thrown.getCause() : thrown);
        assertEquals(code, failure.code(), failure.getMessage());
        return failure;
    }

    static byte[] bytes(String text) {
        return text.getBytes(UTF_8);
    }

    static String text(byte[] bytes) {
        return new String(bytes, UTF_8);
    }
}
