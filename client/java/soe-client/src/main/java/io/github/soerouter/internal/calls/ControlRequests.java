package io.github.soerouter.internal.calls;

import com.fasterxml.jackson.databind.JsonNode;
import io.github.soerouter.SoeException;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.FrameWriter;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Json;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.Wire;
import java.util.HashMap;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.LongConsumer;
import java.util.function.Supplier;

/** The client's control requests. Each is repeated after {@code unavailable}, {@code overloaded} or a lost connection. */
public final class ControlRequests {
    /** The router allows 16 unanswered requests, beside HEARTBEAT, WINDOW and WATCH. One place is kept for LOGOUT. */
    private static final int MAX_UNANSWERED = 15;
    private static final long FIRST_PAUSE = 20;
    private static final long MAX_PAUSE = 1000;

    private final LongConsumer alarm;
    /** The requests that have no result yet, in the order made. */
    private final Set<Pending> pending = new LinkedHashSet<>();
    /** The requests that the router has not answered on this connection, by MessageId. Some may have been given up. */
    private final Map<Integer, Pending> unanswered = new HashMap<>();
    /** How many of those count against the router's limit. */
    private int counted;
    private int lastId;
    private long promptRequests;
    private FrameWriter out;
    private Login login;

    /** Gets the result of a request: its answer, or else null and a failure. */
    @FunctionalInterface
    public interface Reply {
        /** Takes the result. */
        void accept(JsonNode answer, Failure failure, long now);
    }

    /** A request that has been made. */
    public static final class Pending {
        private final int code;
        private final Supplier<JsonNode> body;
        private final long deadline;
        private final Reply reply;
        private boolean sent;
        private long retryAt;
        private long pause = FIRST_PAUSE;

        private Pending(int code, Supplier<JsonNode> body, long deadline, Reply reply) {
            this.code = code;
            this.body = body;
            this.deadline = deadline;
            this.reply = reply;
        }

        private boolean counts() {
            return code != Wire.WINDOW && code != Wire.WATCH;
        }
    }

    public ControlRequests(LongConsumer alarm) {
        this.alarm = alarm;
    }

    /** Makes a request. The body is made anew for each attempt. The reply never runs before this returns. */
    public Pending request(int code, Supplier<JsonNode> body, long deadline, long now, Reply reply) {
        Pending request = new Pending(code, body, deadline, reply);
        pending.add(request);
        alarm.accept(isSupported(request) ? deadline : now);
        trySend(request, now);
        return request;
    }

    /** Gives a request up. Its reply does not run. */
    public void cancel(Pending request) {
        pending.remove(request);
    }

    /** Returns how many requests have been sent that the router answers without waiting, which is all but WATCH. */
    public long promptRequests() {
        return promptRequests;
    }

    /** Starts to use a connection. */
    public void attach(FrameWriter writer, Login granted, long now) {
        out = writer;
        login = granted;
        tick(now);
    }

    /** Stops using the connection. */
    public void detach() {
        out = null;
        unanswered.values().forEach(request -> request.sent = false);
        unanswered.clear();
        counted = 0;
    }

    /** Takes the answer to a request. */
    public void onAnswer(Header header, JsonNode body, long now) {
        Pending request = unanswered.remove(header.messageId());
        if (request == null) {
            return;
        }
        request.sent = false;
        counted -= request.counts() ? 1 : 0;
        Failure failure = header.kind() == Wire.ERROR ? Failure.of(body) : null;
        if (failure == null) {
            finish(request, body, null, now);
        } else if (failure.is(SoeException.UNAVAILABLE) || failure.is(SoeException.OVERLOADED)) {
            request.retryAt = now + request.pause;
            request.pause = Math.min(2 * request.pause, MAX_PAUSE);
            alarm.accept(request.retryAt);
        } else {
            finish(request, null, failure, now);
        }
        for (Iterator<Pending> waiting = pending.iterator(); waiting.hasNext() && counted < MAX_UNANSWERED;) {
            trySend(waiting.next(), now);
        }
    }

    /** Fails the requests whose time is up, and sends those whose pause is over. */
    public void tick(long now) {
        for (Pending request : List.copyOf(pending)) {
            if (now >= request.deadline) {
                finish(request, null, Failure.notRun(SoeException.DEADLINE, "the deadline passed before the router answered"), now);
            } else if (!isSupported(request)) {
                finish(request, null, Login.lacks(Wire.ENDPOINTS), now);
            } else if (pending.contains(request)) {
                trySend(request, now);
                alarm.accept(request.retryAt > now ? Math.min(request.retryAt, request.deadline) : request.deadline);
            }
        }
    }

    /** Fails every request. */
    public void failAll(Failure failure, long now) {
        List.copyOf(pending).forEach(request -> finish(request, null, failure, now));
    }

    private boolean isSupported(Pending request) {
        boolean forEndpoints = request.code == Wire.PRESENCE || request.code == Wire.WATCH || request.code == Wire.RENEW;
        return out == null || !forEndpoints || login.has(Wire.ENDPOINTS);
    }

    private void trySend(Pending request, long now) {
        if (out == null || request.sent || now < request.retryAt || !isSupported(request)
                || request.counts() && counted >= MAX_UNANSWERED) {
            return;
        }
        request.sent = true;
        counted += request.counts() ? 1 : 0;
        promptRequests += request.code == Wire.WATCH ? 0 : 1;
        unanswered.put(++lastId, request);
        out.control(request.code, Wire.REQUEST, lastId, Json.encode(request.body.get()));
    }

    private void finish(Pending request, JsonNode answer, Failure failure, long now) {
        if (pending.contains(request)) {
            pending.remove(request);
            request.reply.accept(answer, failure, now);
        }
    }
}
