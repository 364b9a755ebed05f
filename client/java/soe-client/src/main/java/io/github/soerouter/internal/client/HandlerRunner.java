package io.github.soerouter.internal.client;

import io.github.soerouter.AsyncHandler;
import io.github.soerouter.Codec;
import io.github.soerouter.HandlerMiddleware;
import io.github.soerouter.Request;
import io.github.soerouter.SoeException;
import io.github.soerouter.SoeStream;
import io.github.soerouter.StreamHandler;
import io.github.soerouter.internal.calls.IncomingCall;
import io.github.soerouter.internal.calls.Provider;
import io.github.soerouter.internal.session.Log;
import io.github.soerouter.internal.session.Session;
import io.github.soerouter.internal.streams.StreamEnd;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Names;
import io.github.soerouter.internal.wire.Wire;
import java.lang.System.Logger.Level;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;

/** Runs handlers on the executor, inside their middleware, and gives their results to the session. */
final class HandlerRunner implements Provider.Runner {
    private final Session session;
    private final Map<String, AsyncHandler> handlers;
    private final Map<String, StreamHandler> streamHandlers;
    private final List<HandlerMiddleware> middleware;
    private final Executor executor;

    /** How far a request has got. One that has ENDED was answered without its handler, which therefore must not start. */
    private enum Stage { QUEUED, IN_MIDDLEWARE, IN_HANDLER, ENDED }

    HandlerRunner(Session session, Settings settings, Codec codec) {
        this.session = session;
        this.handlers = settings.services.handlers(codec);
        this.streamHandlers = settings.services.streamHandlers();
        this.middleware = List.copyOf(settings.handlerMiddleware);
        this.executor = Objects.requireNonNullElse(settings.executor, Runnable::run);
    }

    @Override
    public Consumer<Failure> start(IncomingCall call, IncomingCall.Details details) {
        IncomingRequest request = new IncomingRequest(details, session.lock);
        AtomicReference<Stage> stage = new AtomicReference<>(Stage.QUEUED);
        // Even the user's executor is called from the pool, since it may block or run the task on the calling thread.
        session.lock.workers().defer(() -> {
            Failure rejection = execute(() -> run(call, request, stage));
            if (rejection != null && stage.compareAndSet(Stage.QUEUED, Stage.ENDED)) {
                finish(call, null, rejection);
            }
        });
        return reason -> {
            request.cancel(reason);
            // The executor may have dropped the task, or have no thread for it, and the call holds its key and its place.
            if (stage.compareAndSet(Stage.QUEUED, Stage.ENDED)) {
                session.lock.workers().defer(() -> finish(call, null, reason));
            }
        };
    }

    /** Gives a task to the executor, and returns null or why it has refused. */
    private Failure execute(Runnable task) {
        try {
            executor.execute(task);
            return null;
        } catch (RuntimeException | OutOfMemoryError e) {
            return Failure.notRun(SoeException.OVERLOADED, "the provider's executor did not take the handler");
        }
    }

    private void run(IncomingCall call, IncomingRequest request, AtomicReference<Stage> stage) {
        if (!stage.compareAndSet(Stage.QUEUED, Stage.IN_MIDDLEWARE)) {
            return;
        }
        Failure refusal = request.reasonNotToStart();
        if (refusal == null && !(request.isStream() ? streamHandlers : handlers).containsKey(request.service())) {
            refusal = Failure.notRun(SoeException.UNSUPPORTED,
                    "the service " + Names.quote(request.service()) + " takes only " + (request.isStream() ? "calls" : "streams"));
        }
        if (refusal != null) {
            finish(call, null, refusal);
            return;
        }
        proceed(0, request, stage).whenComplete((answer, error) -> {
            boolean skipped = stage.compareAndSet(Stage.IN_MIDDLEWARE, Stage.ENDED);
            if (error != null) {
                boolean notRun = skipped && Errors.unwrap(error) instanceof SoeException e && !e.maybeRan();
                finish(call, null, failureOf(request, error).withMaybeRan(!notRun));
            } else if (request.isStream() && skipped) {
                finish(call, null, Failure.notRun(SoeException.NOT_AUTHORIZED, "the provider's middleware did not let the stream open"));
            } else if (request.isStream()) {
                accept(call, request);
            } else {
                finish(call, answer == null ? Wire.EMPTY : answer, null);
            }
        });
    }

    private CompletableFuture<byte[]> proceed(int index, IncomingRequest request, AtomicReference<Stage> stage) {
        try {
            if (index < middleware.size()) {
                return Objects.requireNonNull(middleware.get(index).intercept(request, () -> proceed(index + 1, request, stage)),
                        "middleware returned null");
            }
            Failure refusal = request.reasonNotToStart();
            if (refusal != null) {
                throw refusal.toException();
            }
            if (stage.compareAndExchange(Stage.IN_MIDDLEWARE, Stage.IN_HANDLER) == Stage.ENDED) {
                throw Failure.notRun(SoeException.CANCELED, "middleware has answered the request already").toException();
            }
            return request.isStream() ? CompletableFuture.completedFuture(Wire.EMPTY)
                    : Objects.requireNonNull(handlers.get(request.service()).handle(request), "the handler returned no stage")
                            .toCompletableFuture();
        } catch (Exception | Error e) {
            return CompletableFuture.failedFuture(e);
        }
    }

    private void finish(IncomingCall call, byte[] answer, Failure failure) {
        session.lock.run(now -> session.provider.finish(call, answer, failure, now));
    }

    /** Answers an OPEN, and starts the stream's handler. */
    private void accept(IncomingCall call, IncomingRequest request) {
        session.lock.run(now -> {
            Failure refusal = request.reasonNotToStart();
            if (refusal != null) {
                session.provider.finish(call, null, refusal, now);
                return;
            }
            try {
                StreamEnd end = session.streams.accept(request.details().header(), request.details().envelope(), now);
                BlockingStream stream = new BlockingStream(session.lock, end, request::cancel);
                session.provider.finish(call, session.streams.acceptance(), null, now);
                session.lock.workers().defer(() -> {
                    Failure rejection = execute(() -> serve(request, stream));
                    if (rejection != null) {
                        stream.abort(rejection.toException());
                    }
                });
            } catch (SoeException e) {
                session.provider.finish(call, null, Failure.notRun(e.code(), e.reason()), now);
            }
        });
    }

    private void serve(Request request, SoeStream stream) {
        try {
            streamHandlers.get(request.service()).handle(request, stream);
            stream.close();
        } catch (Exception | Error e) {
            stream.abort(failureOf(request, e).toException());
        }
    }

    /** Returns the error for what a handler has thrown. The caller gets no stack, so that of a likely bug is logged. */
    private static Failure failureOf(Request request, Throwable thrown) {
        Failure failure = Errors.toFailure(thrown);
        Throwable cause = Errors.unwrap(thrown);
        if (failure.is(SoeException.PANIC) && cause instanceof Error
                || failure.is(SoeException.HANDLER_ERROR) && cause instanceof RuntimeException && !(cause instanceof SoeException)) {
            Log.LOGGER.log(Level.WARNING, () -> "The handler of " + request.service() + " failed in call " + request.callId(), cause);
        }
        return failure;
    }
}
