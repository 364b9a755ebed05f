package io.github.soerouter.internal.calls;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.github.soerouter.Call;
import io.github.soerouter.CallOptions;
import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Envelope;
import io.github.soerouter.internal.wire.Failure;
import io.github.soerouter.internal.wire.Header;
import io.github.soerouter.internal.wire.Headers;
import io.github.soerouter.internal.wire.Login;
import io.github.soerouter.internal.wire.Names;
import io.github.soerouter.internal.wire.Wire;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;

/** A call of this client, from when it is made until it has a result. */
public final class OutgoingCall extends IntrusiveList.Link<OutgoingCall> {
    private static final int MAX_KEY = 255;
    private static final int MAX_SELECTED = 8;
    private static final Duration MIN_FALLBACK = Duration.ofMillis(100);
    private static final Duration MAX_FALLBACK = Duration.ofDays(30);

    /** The stages of a call, in order. In EXPIRING it is past its deadline, and has asked the router whether it can have run. */
    enum State { NEW, RESOLVING, QUEUED, SENT, EXPIRING, DONE }

    /** Gets the result of a call, with the session's lock held. So it must not block, or run a user's code. */
    public interface Listener {
        /** Takes the answer. */
        void onAnswer(byte[] payload, long now);

        /** Takes the failure. The id is null if the call has none. */
        void onFailure(Failure failure, String callId, long now);
    }

    final Call.Kind kind;
    final AppAddress target;
    final String service;
    final CallOptions options;
    final byte[] key;
    final byte[] payload;
    final long madeAt;
    final Listener listener;
    byte[] headers;
    long deadline;
    State state = State.NEW;

    // Set by the resolver. The service's id is 0 until then.
    int appId;
    int serviceId;

    // Set at the first send.
    int slot;
    int epoch;
    /** Counts the session's calls in the order sent. Its low 32 bits are the MessageId. */
    long sequence;
    /** Whether it was first sent on an earlier connection. */
    boolean resent;

    /**
     * Checks and encodes a call. The payload must not change afterwards.
     *
     * @throws IllegalArgumentException if a name or an option is invalid
     */
    public OutgoingCall(Call call, byte[] payload, long timeoutMillis, long now, Listener listener) {
        this.kind = call.kind();
        this.target = kind == Call.Kind.BROADCAST ? AppAddress.parseGroup(call.target()) : AppAddress.parse(call.target());
        this.service = Names.service(call.service());
        this.options = call.options();
        this.key = options.orderKey().isEmpty() ? Wire.EMPTY : options.orderKey().getBytes(UTF_8);
        this.payload = payload;
        this.madeAt = now;
        this.deadline = now + timeoutMillis;
        this.listener = listener;
        checkRouting();
        options.fallback().ifPresent(this::checkFallback);
        encodeHeaders(null);
    }

    /** Returns the id of the app that it goes to, which is known once it has been sent. */
    public int appId() {
        return appId;
    }

    /** Returns the id of the service, which is known once it has been sent. */
    public int serviceId() {
        return serviceId;
    }

    boolean isPost() {
        return kind == Call.Kind.POST;
    }

    boolean isSent() {
        return state == State.SENT || state == State.EXPIRING;
    }

    /** Tells whether it can wait for a service that has never been online. */
    boolean waits() {
        return options.waits() || key.length > 0 || isPost();
    }

    /** Returns the feature that it needs and the leader lacks, or null. */
    String missingFeature(Login login) {
        if (target.isNamed() && !login.has(Wire.ENDPOINTS)) {
            return Wire.ENDPOINTS;
        }
        if (kind == Call.Kind.STREAM && !login.has(Wire.STREAMS)) {
            return Wire.STREAMS;
        }
        return options.select().isEmpty() || login.has(Wire.STEERING) ? null : Wire.STEERING;
    }

    /** Returns the header of its REQUEST or OPEN. */
    Header header() {
        int type = (kind == Call.Kind.STREAM ? Wire.OPEN : Wire.REQUEST) | (resent ? Wire.RETRY : 0) | (options.waits() ? Wire.WAIT : 0)
                | (isPost() ? Wire.DURABLE : 0) | (target.isNamed() ? Wire.NAMED : 0);
        return header(type);
    }

    Header header(int type) {
        return new Header(0, 0, appId, kind == Call.Kind.BROADCAST ? Wire.BROADCAST_SN : options.instance(), serviceId, type,
                (int) sequence);
    }

    Envelope envelope(long now) {
        return new Envelope(0, slot, epoch, Math.max(1, deadline - now), key, headers, target.endpoint(), payload);
    }

    /** Encodes the user's headers with those of the protocol. The fallback is the value of {@code soe-fallback}, or null. */
    void encodeHeaders(String fallback) {
        if (fallback == null && options.headers().isEmpty() && options.select().isEmpty()) {
            headers = Wire.EMPTY;
            return;
        }
        List<Map.Entry<String, String>> all = new ArrayList<>();
        if (!options.select().isEmpty()) {
            all.add(Map.entry(Headers.SELECT, options.select().entrySet().stream()
                    .map(label -> label.getKey() + "=" + label.getValue()).collect(Collectors.joining(","))));
        }
        options.headers().entrySet().stream().filter(header -> !Headers.isLargeCallMark(header, kind == Call.Kind.STREAM))
                .forEach(all::add);
        // The router would take a user's header of that name for the fallback, so an empty one goes in front of it.
        if (fallback != null || isPost() && options.headers().containsKey(Headers.FALLBACK)) {
            all.add(0, Map.entry(Headers.FALLBACK, Objects.requireNonNullElse(fallback, "")));
        }
        headers = Headers.encode(all);
    }

    private void checkRouting() {
        int instance = options.instance();
        require(key.length <= MAX_KEY, "an order key may have at most 255 bytes");
        require(key.length == 0 || kind != Call.Kind.BROADCAST, "a broadcast to endpoints takes no order key");
        require(instance >= 0 && instance <= 255, "an instance's number is from 1 to 255");
        require(instance == 0 || !target.isNamed() && !isPost(), "a post, or a call to an endpoint, cannot choose an instance");
        if (!options.select().isEmpty()) {
            require(options.select().size() <= MAX_SELECTED, "a call may select at most 8 labels");
            require(instance == 0 && !target.isNamed(), "a call to one instance, or to an endpoint, cannot select labels");
            options.select().forEach((name, value) -> {
                if (!Names.isLabel(name, value)) {
                    throw new IllegalArgumentException(Names.badLabel(name, value));
                }
            });
        }
    }

    private void checkFallback(CallOptions.Fallback fallback) {
        require(isPost() && target.isNamed(), "only a post to an endpoint can have a fallback");
        require(fallback.after().compareTo(MIN_FALLBACK) >= 0 && fallback.after().compareTo(MAX_FALLBACK) <= 0,
                "the time before a fallback is from 100 ms to 30 days");
        Names.app(fallback.app());
        Names.service(fallback.service());
        // The longest value shows whether the headers will still fit once the ids are known.
        encodeHeaders("32767 32767 " + MAX_FALLBACK.toMillis());
    }

    private static void require(boolean valid, String message) {
        if (!valid) {
            throw new IllegalArgumentException(message);
        }
    }
}
