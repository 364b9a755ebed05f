package io.github.soerouter.internal.client;

import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;

/** Translates between exceptions and the protocol's errors. */
final class Errors {
    private static final int MAX_CAUSES = 16;

    private Errors() {}

    /** Returns the error that a handler's exception is answered with. A {@link SoeException} among its causes gives the code. */
    static Failure toFailure(Throwable thrown) {
        Throwable top = unwrap(thrown);
        String message = top.getMessage() != null ? top.getMessage() : top.toString();
        Throwable cause = top;
        for (int depth = 0; cause != null && depth < MAX_CAUSES; depth++) {
            if (cause instanceof SoeException coded && !coded.code().isEmpty()) {
                boolean onlyWrapped = message.equals(coded.getMessage()) || message.equals(coded.toString());
                return new Failure(coded.code(), Failure.shorten(onlyWrapped ? coded.reason() : message, 8192), true);
            }
            cause = cause.getCause();
        }
        String code = top instanceof Error ? SoeException.PANIC
                : top instanceof InterruptedException || top instanceof CancellationException ? SoeException.CANCELED
                : SoeException.HANDLER_ERROR;
        return new Failure(code, Failure.shorten(message, 8192), true);
    }

    /** Takes off the wrappers that futures add. */
    static Throwable unwrap(Throwable thrown) {
        Throwable top = thrown;
        while ((top instanceof CompletionException || top instanceof ExecutionException) && top.getCause() != null) {
            top = top.getCause();
        }
        return top;
    }

    /** Returns what a thread that has waited for a future throws. A {@link SoeException} gets that thread's stack. */
    static RuntimeException rethrown(Throwable thrown) {
        Throwable top = unwrap(thrown);
        if (top instanceof SoeException e) {
            return new SoeException(e.code(), e.reason(), e.maybeRan(), e.callId().orElse(null), e.getCause());
        }
        if (top instanceof Error error) {
            throw error;
        }
        return top instanceof RuntimeException unchecked ? unchecked : new CompletionException(top);
    }

    /** Restores the thread's interrupt status, and returns the error for a wait that the interrupt has ended. */
    static SoeException interrupted(InterruptedException cause, boolean maybeRan) {
        Thread.currentThread().interrupt();
        return new SoeException(SoeException.CANCELED, "the thread was interrupted", maybeRan, null, cause);
    }

    static SoeException badRequest(IllegalArgumentException cause) {
        return new SoeException(SoeException.BAD_REQUEST, cause.getMessage(), false, null, cause);
    }
}
