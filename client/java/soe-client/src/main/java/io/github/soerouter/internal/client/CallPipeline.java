package io.github.soerouter.internal.client;

import io.github.soerouter.Call;
import io.github.soerouter.CallMiddleware;
import io.github.soerouter.SoeException;
import io.github.soerouter.SoeStream;
import io.github.soerouter.internal.session.Session;
import io.github.soerouter.internal.streams.StreamEnd;
import io.github.soerouter.internal.wire.Failure;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;

/** Passes outgoing calls through the middleware and into the session. */
final class CallPipeline {
    private final Session session;
    private final List<CallMiddleware> middleware;
    private final long timeout;

    /** Makes the future of a call that has passed the middleware. */
    private interface FutureFactory {
        CallFuture create(boolean direct);
    }

    CallPipeline(Session session, List<CallMiddleware> middleware, long timeout) {
        this.session = session;
        this.middleware = middleware;
        this.timeout = timeout;
    }

    /** Starts a call. Without middleware, one that is invalid or refused throws at once. */
    CompletableFuture<byte[]> start(Call call) {
        return middleware.isEmpty() ? new CallFuture(session, false).start(call, timeout)
                : new Intercepted(direct -> new CallFuture(session, direct)).start(call);
    }

    /** Starts a call whose every failure is in its future. */
    CompletableFuture<byte[]> startAsync(Call call) {
        try {
            return start(call);
        } catch (SoeException e) {
            return CompletableFuture.failedFuture(e);
        }
    }

    /** Makes a call and waits for its answer. */
    byte[] call(Call call) {
        return await(call, direct -> new CallFuture(session, direct));
    }

    /** Opens a stream. Middleware may open several, or fail after one has opened, so all but the result are aborted. */
    SoeStream open(Call call) {
        Deque<StreamEnd> opened = new ArrayDeque<>();
        try {
            await(call, direct -> new OpenFuture(session, direct, opened::add));
            return session.lock.get(now -> {
                if (opened.isEmpty()) {
                    throw Failure.notRun(SoeException.BAD_REQUEST, "middleware answered the opening of a stream by itself").toException();
                }
                return new BlockingStream(session.lock, opened.pollLast(), failure -> {});
            });
        } finally {
            session.lock.run(now -> opened.forEach(end -> end.close(Failure.notRun(SoeException.CANCELED, "the caller gave up"))));
        }
    }

    private byte[] await(Call call, FutureFactory factory) {
        if (Thread.currentThread().isInterrupted()) {
            throw Errors.interrupted(new InterruptedException(), false);
        }
        CancellableFuture<byte[]> future = middleware.isEmpty() ? factory.create(true).start(call, timeout)
                : new Intercepted(factory).start(call);
        try {
            return future.get();
        } catch (ExecutionException e) {
            throw Errors.rethrown(e);
        } catch (InterruptedException e) {
            future.giveUp();
            SoeException interrupted = Errors.interrupted(e, true);
            // A call without middleware has its result now, which knows whether it was ever sent.
            if (future.isCompletedExceptionally()) {
                throw Errors.rethrown(future.handle((answer, error) -> error).join());
            }
            throw interrupted;
        }
    }

    /** The result of the outermost middleware. Giving it up gives up the calls that the innermost has made. */
    private final class Intercepted extends CancellableFuture<byte[]> {
        private final FutureFactory factory;
        private final Queue<CallFuture> started = new ConcurrentLinkedQueue<>();
        private volatile boolean givenUp;

        Intercepted(FutureFactory factory) {
            this.factory = factory;
        }

        Intercepted start(Call call) {
            proceed(0, call).whenComplete((answer, error) -> {
                // A stream that opened after this would have nobody to close it.
                if (call.kind() == Call.Kind.STREAM) {
                    giveUp();
                }
                settle(answer, error);
            });
            return this;
        }

        private CompletableFuture<byte[]> proceed(int index, Call call) {
            try {
                if (index < middleware.size()) {
                    return Objects.requireNonNull(middleware.get(index).intercept(call, next -> proceed(index + 1, next)),
                            "middleware returned null");
                }
                if (givenUp) {
                    throw Failure.notRun(SoeException.CANCELED, "the caller gave the call up").toException();
                }
                CallFuture future = factory.create(false).start(call, timeout);
                started.add(future);
                if (givenUp) {
                    future.giveUp();
                }
                return future;
            } catch (RuntimeException e) {
                return CompletableFuture.failedFuture(e);
            }
        }

        @Override
        void giveUp() {
            givenUp = true;
            started.forEach(CallFuture::giveUp);
        }
    }
}
