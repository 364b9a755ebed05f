package io.github.soerouter.internal.client;

import io.github.soerouter.BroadcastResult;
import io.github.soerouter.Call;
import io.github.soerouter.CallOptions;
import io.github.soerouter.Codec;
import io.github.soerouter.EndpointPage;
import io.github.soerouter.EndpointQuery;
import io.github.soerouter.Presence;
import io.github.soerouter.PresenceWatch;
import io.github.soerouter.SoeClient;
import io.github.soerouter.SoeException;
import io.github.soerouter.SoeStream;
import io.github.soerouter.Status;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.session.Log;
import io.github.soerouter.internal.session.Session;
import io.github.soerouter.internal.session.Supervisor;
import io.github.soerouter.internal.typed.Contract;
import io.github.soerouter.internal.typed.ProxyHandler;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.BroadcastRows;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Names;
import io.github.soerouter.internal.wire.Wire;
import java.lang.System.Logger.Level;
import java.net.ProtocolException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;

/** The implementation of {@link SoeClient}. */
public final class DefaultClient implements SoeClient {
    private static final long CLOSE_WAIT = TimeUnit.SECONDS.toNanos(2);
    private static final long DRAIN_POLL_MILLIS = 5;

    private final Supervisor supervisor;
    private final Session session;
    private final CallPipeline pipeline;
    private final Queries queries;
    private final Outbox outbox = new Outbox();
    private final AtomicBoolean closeCalled = new AtomicBoolean();
    private final Codec codec;
    private final long timeout;

    private DefaultClient(Settings settings) {
        codec = Objects.requireNonNullElseGet(settings.codec, Codec::json);
        timeout = settings.timeoutMillis;
        supervisor = new Supervisor(settings.sessionConfig(), made -> new HandlerRunner(made, settings, codec));
        session = supervisor.session();
        pipeline = new CallPipeline(session, List.copyOf(settings.callMiddleware), timeout);
        queries = new Queries(session, timeout);
    }

    /** Makes a client, and waits for its first login. */
    public static SoeClient connect(Settings settings) {
        DefaultClient client = new DefaultClient(settings);
        try {
            client.supervisor.start().get(settings.connectTimeoutMillis, TimeUnit.MILLISECONDS);
            return client;
        } catch (ExecutionException e) {
            throw Errors.rethrown(e);
        } catch (TimeoutException e) {
            String problems = client.supervisor.describeProblems();
            client.close();
            throw Failure.notRun(SoeException.UNAVAILABLE, "no login within " + settings.connectTimeoutMillis + " ms: " + problems)
                    .toException();
        } catch (InterruptedException e) {
            client.close();
            throw Errors.interrupted(e, false);
        }
    }

    @Override
    public <T> T proxy(Class<T> contract) {
        return proxy(contract, CallOptions.DEFAULT);
    }

    @Override
    public <T> T proxy(Class<T> contract, CallOptions options) {
        return proxy(contract, Contract.of(contract).app(), options);
    }

    @Override
    public <T> T proxy(Class<T> contract, String target, CallOptions options) {
        return ProxyHandler.proxy(contract, this, codec, target, options);
    }

    @Override
    public byte[] call(String target, String service, byte[] body, CallOptions options) {
        return pipeline.call(new Call(Call.Kind.CALL, target, service, body, options));
    }

    @Override
    public CompletableFuture<byte[]> callAsync(String target, String service, byte[] body, CallOptions options) {
        return pipeline.startAsync(new Call(Call.Kind.CALL, target, service, body, options));
    }

    @Override
    public void send(String target, String service, byte[] body, CallOptions options) {
        Call call = new Call(Call.Kind.SEND, target, service, body, options);
        outbox.send(body.length, () -> pipeline.start(call));
    }

    @Override
    public void flush() {
        outbox.flush(Long.MAX_VALUE);
    }

    @Override
    public void post(String target, String service, byte[] body, CallOptions options) {
        pipeline.call(new Call(Call.Kind.POST, target, service, body, options));
    }

    @Override
    public CompletableFuture<Void> postAsync(String target, String service, byte[] body, CallOptions options) {
        return CancellableFuture.map(pipeline.startAsync(new Call(Call.Kind.POST, target, service, body, options)), answer -> null);
    }

    @Override
    public List<BroadcastResult> broadcast(String target, String service, byte[] body, CallOptions options) {
        if (!checked(() -> AppAddress.parseGroup(target)).isNamed()) {
            return broadcastToInstances(target, checked(() -> Names.service(service)), body, options);
        }
        try {
            return BroadcastRows.parse(pipeline.call(new Call(Call.Kind.BROADCAST, target, service, body, options)));
        } catch (ProtocolException e) {
            throw new SoeException(SoeException.BAD_ANSWER, e.getMessage(), true, null, e);
        }
    }

    @Override
    public SoeStream openStream(String target, String service, CallOptions options) {
        return pipeline.open(new Call(Call.Kind.STREAM, target, service, Wire.EMPTY, options));
    }

    @Override
    public Presence presence(String address) {
        return checked(() -> queries.presence(AppAddress.parse(address)));
    }

    @Override
    public EndpointPage listEndpoints(String app, EndpointQuery query) {
        return checked(() -> queries.list(Names.app(app), query));
    }

    @Override
    public PresenceWatch watchEndpoints(String app, long revision) {
        return checked(() -> queries.watch(Names.app(app), revision));
    }

    @Override
    public void setWindow(int window) {
        checked(() -> Settings.inRange("window", window, 0, Settings.MAX_WINDOW));
        queries.ask(Wire.WINDOW, session.lock.get(now -> {
            if (supervisor.departure().hasBegun()) {
                throw Failure.notRun(SoeException.CLOSED, "the client is shutting down").toException();
            }
            return session.setWindow(window, now);
        }), timeout);
    }

    @Override
    public void drain(Duration limit) {
        long start = System.nanoTime();
        AtomicBoolean paused = new AtomicBoolean();
        session.lock.run(now -> session.control.request(Wire.WINDOW, session.setWindow(0, now), Long.MAX_VALUE, now,
                (answer, failure, at) -> paused.set(true)));
        try {
            // A client without a connection gets no calls, and its next login states the window.
            while (session.lock.get(now -> session.isServing() || !paused.get() && status().state() == Status.State.CONNECTED)) {
                if (System.nanoTime() - start >= TimeUnit.NANOSECONDS.convert(limit)) {
                    throw new SoeException(SoeException.DEADLINE, "the client has not finished its incoming calls and streams in time");
                }
                Thread.sleep(DRAIN_POLL_MILLIS);
            }
        } catch (InterruptedException e) {
            throw Errors.interrupted(e, true);
        }
    }

    @Override
    public Status status() {
        return supervisor.status();
    }

    @Override
    public void shutdown(Duration limit) {
        long start = System.nanoTime();
        long nanos = Math.max(0, TimeUnit.NANOSECONDS.convert(limit));
        session.lock.run(supervisor.departure()::begin);
        try {
            if (!supervisor.departure().await(nanos)) {
                throw new SoeException(SoeException.DEADLINE, "the client was closed before it had finished its calls and streams");
            }
        } catch (InterruptedException e) {
            throw Errors.interrupted(e, true);
        } finally {
            endSession();
        }
        outbox.flush(nanos - (System.nanoTime() - start));
    }

    @Override
    public void close() {
        int unreported = outbox.unreported();
        endSession();
        if (!closeCalled.getAndSet(true) && unreported > 0) {
            Log.LOGGER.log(Level.WARNING, "The SOE client was closed with one-way messages that were unanswered or had failed: "
                    + unreported + ". Call flush or shutdown before close.");
        }
    }

    private void endSession() {
        session.lock.run(supervisor.departure()::abort);
        try {
            supervisor.departure().await(CLOSE_WAIT);
        } catch (InterruptedException e) {
            // The client's own threads finish the logout.
            Thread.currentThread().interrupt();
        }
    }

    private List<BroadcastResult> broadcastToInstances(String app, String service, byte[] body, CallOptions options) {
        long deadline = MonotonicClock.now() + CallFuture.timeoutOf(options, timeout);
        List<Integer> instances = queries.instances(app, service, deadline - MonotonicClock.now());
        CallOptions timed = options.withTimeout(Duration.ofMillis(deadline - MonotonicClock.now()));
        List<CompletableFuture<byte[]>> calls = instances.stream().map(n -> callAsync(app, service, body, timed.withInstance(n))).toList();
        List<BroadcastResult> results = new ArrayList<>();
        try {
            for (int i = 0; i < calls.size(); i++) {
                results.add(resultOf(instances.get(i), calls.get(i)));
            }
        } catch (InterruptedException e) {
            throw Errors.interrupted(e, true);
        } finally {
            calls.forEach(call -> call.cancel(false));
        }
        return results;
    }

    private static BroadcastResult resultOf(int instance, CompletableFuture<byte[]> call) throws InterruptedException {
        try {
            return new BroadcastResult(instance, "", call.get(), Optional.empty());
        } catch (ExecutionException e) {
            if (e.getCause() instanceof SoeException failure) {
                return new BroadcastResult(instance, "", Wire.EMPTY, Optional.of(failure));
            }
            throw Errors.rethrown(e);
        }
    }

    /** Reports an invalid argument as {@code bad_request}, as a call does. */
    private static <T> T checked(Supplier<T> action) {
        try {
            return action.get();
        } catch (IllegalArgumentException e) {
            throw Errors.badRequest(e);
        }
    }
}
