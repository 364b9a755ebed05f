package io.github.soerouter;

import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;

/**
 * The options of a call. It is immutable, so start from {@link #DEFAULT}. A value that is out of range fails the call with
 * {@code bad_request}.
 *
 * <pre>{@code CallOptions.DEFAULT.withTimeout(Duration.ofSeconds(2)).withOrderKey(account)}</pre>
 */
public final class CallOptions {
    /** No options: the client's timeout, no order, any instance. */
    public static final CallOptions DEFAULT = new CallOptions(null, "", 0, false, Map.of(), Map.of(), null);

    private final Duration timeout;
    private final String orderKey;
    private final int instance;
    private final boolean waits;
    private final Map<String, String> headers;
    private final Map<String, String> select;
    private final Fallback fallback;

    /**
     * Where a post goes if its endpoint has not taken it in time.
     *
     * @param app the app that gets it instead
     * @param service the service of that app
     * @param after how long the endpoint has, from 100 ms to 30 days
     */
    public record Fallback(String app, String service, Duration after) {}

    private CallOptions(Duration timeout, String orderKey, int instance, boolean waits,
            Map<String, String> headers, Map<String, String> select, Fallback fallback) {
        this.timeout = timeout;
        this.orderKey = orderKey;
        this.instance = instance;
        this.waits = waits;
        this.headers = headers;
        this.select = select;
        this.fallback = fallback;
    }

    /** Sets the time until the call's deadline, which travels to the handler. More than an hour counts as an hour. */
    public CallOptions withTimeout(Duration timeout) {
        return new CallOptions(Objects.requireNonNull(timeout, "timeout"), orderKey, instance, waits, headers, select, fallback);
    }

    /** Has the calls with this key, of up to 255 bytes, run one at a time and in the order made. It implies waiting. */
    public CallOptions withOrderKey(String key) {
        return new CallOptions(timeout, Objects.requireNonNull(key, "key"), instance, waits, headers, select, fallback);
    }

    /** Sends the call to the instance with this number, from 1 to 255. 0 lets the router choose. */
    public CallOptions withInstance(int number) {
        return new CallOptions(timeout, orderKey, number, waits, headers, select, fallback);
    }

    /** Has the call wait until its deadline if no provider is online. The app must exist. */
    public CallOptions withWait(boolean wait) {
        return new CallOptions(timeout, orderKey, instance, wait, headers, select, fallback);
    }

    /** Adds or replaces a header. A name has up to 255 bytes, and all headers together 65,535. */
    public CallOptions withHeader(String name, String value) {
        return new CallOptions(timeout, orderKey, instance, waits, with(headers, name, value), select, fallback);
    }

    /** Sends the call to an instance with this label. It may select up to 8, and the instance must have them all. */
    public CallOptions withSelect(String label, String value) {
        return new CallOptions(timeout, orderKey, instance, waits, headers, with(select, label, value), fallback);
    }

    /** Has a post to an endpoint go to this service instead, if the endpoint has not taken it in that time. */
    public CallOptions withFallback(String app, String service, Duration after) {
        Fallback next = new Fallback(Objects.requireNonNull(app, "app"), Objects.requireNonNull(service, "service"),
                Objects.requireNonNull(after, "after"));
        return new CallOptions(timeout, orderKey, instance, waits, headers, select, next);
    }

    /** Returns the timeout, unless it is the client's. */
    public Optional<Duration> timeout() {
        return Optional.ofNullable(timeout);
    }

    /** Returns the order key, which is empty if there is none. */
    public String orderKey() {
        return orderKey;
    }

    /** Returns the chosen instance, or 0. */
    public int instance() {
        return instance;
    }

    /** Returns what {@link #withWait} has set. */
    public boolean waits() {
        return waits;
    }

    /** Returns the headers, in the order added. */
    public Map<String, String> headers() {
        return headers;
    }

    /** Returns the labels that the instance must have. */
    public Map<String, String> select() {
        return select;
    }

    /** Returns the fallback of a post. */
    public Optional<Fallback> fallback() {
        return Optional.ofNullable(fallback);
    }

    private static Map<String, String> with(Map<String, String> map, String name, String value) {
        Map<String, String> copy = new LinkedHashMap<>(map);
        copy.put(Objects.requireNonNull(name, "name"), Objects.requireNonNull(value, "value"));
        return Collections.unmodifiableMap(copy);
    }
}
