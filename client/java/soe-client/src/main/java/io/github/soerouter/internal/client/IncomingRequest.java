package io.github.soerouter.internal.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.soerouter.Delivery;
import io.github.soerouter.Request;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.calls.IncomingCall;
import io.github.soerouter.internal.net.MonotonicClock;
import io.github.soerouter.internal.session.SessionLock;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Wire;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/** A request as its handler sees it. */
final class IncomingRequest implements Request {
    private final IncomingCall.Details details;
    private final SessionLock lock;
    /** Why the request is cancelled, or null. It is set under the lock. */
    private volatile Failure cancellation;
    /** What waits for the cancellation, or null. The lock guards it. */
    private List<Runnable> actions;
    /** Made at first use, since few requests need it. The lock guards it. */
    private Map<String, Object> attributes;

    IncomingRequest(IncomingCall.Details details, SessionLock lock) {
        this.details = details;
        this.lock = lock;
    }

    IncomingCall.Details details() {
        return details;
    }

    /** Cancels the request, with the lock held. */
    void cancel(Failure reason) {
        if (cancellation == null) {
            cancellation = reason;
            if (actions != null) {
                actions.forEach(lock.workers()::defer);
                actions = null;
            }
        }
    }

    /** Returns why the handler must not start, or null. The request may have waited in the executor's queue, or in middleware. */
    Failure reasonNotToStart() {
        if (cancellation == null && MonotonicClock.now() >= details.deadline()) {
            return Failure.notRun(SoeException.DEADLINE, "the deadline passed before the handler could start");
        }
        return cancellation;
    }

    @Override
    public String service() {
        return details.service();
    }

    @Override
    public byte[] body() {
        return isStream() ? Wire.EMPTY : details.envelope().payload();
    }

    @Override
    public Map<String, String> headers() {
        Map<String, String> headers = new LinkedHashMap<>();
        details.headers().forEach(header -> headers.putIfAbsent(header.getKey(), header.getValue()));
        return Collections.unmodifiableMap(headers);
    }

    @Override
    public Map<String, Object> attributes() {
        return lock.get(now -> {
            attributes = Objects.requireNonNullElseGet(attributes, ConcurrentHashMap::new);
            return attributes;
        });
    }

    @Override
    public String orderKey() {
        return new String(details.envelope().key(), UTF_8);
    }

    @Override
    public String callerApp() {
        return details.app();
    }

    @Override
    public Optional<String> callerEndpoint() {
        return Optional.ofNullable(details.endpoint());
    }

    @Override
    public int callerInstance() {
        return details.header().fromSn();
    }

    @Override
    public String callId() {
        return Wire.callId(details.envelope().caller(), details.header().messageId());
    }

    @Override
    public Optional<Delivery> delivery() {
        return Optional.ofNullable(details.delivery());
    }

    @Override
    public boolean isStream() {
        return details.header().kind() == Wire.OPEN;
    }

    @Override
    public Duration timeLeft() {
        return Duration.ofMillis(Math.max(0, details.deadline() - MonotonicClock.now()));
    }

    @Override
    public boolean isCancelled() {
        return cancellation != null;
    }

    @Override
    public void onCancel(Runnable action) {
        Objects.requireNonNull(action, "action");
        boolean waits = lock.get(now -> {
            if (cancellation == null) {
                actions = Objects.requireNonNullElseGet(actions, ArrayList::new);
                actions.add(action);
            }
            return cancellation == null;
        });
        if (!waits) {
            action.run();
        }
    }
}
