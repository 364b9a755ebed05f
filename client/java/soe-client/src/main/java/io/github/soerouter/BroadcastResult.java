package io.github.soerouter;

import java.util.Objects;
import java.util.Optional;

/** What one instance or endpoint made of a broadcast. */
public final class BroadcastResult {
    private final int instance;
    private final String endpoint;
    private final byte[] body;
    private final Optional<SoeException> error;

    /** Makes a result, as a test may need to. */
    public BroadcastResult(int instance, String endpoint, byte[] body, Optional<SoeException> error) {
        this.instance = instance;
        this.endpoint = Objects.requireNonNull(endpoint, "endpoint");
        this.body = Objects.requireNonNull(body, "body");
        this.error = Objects.requireNonNull(error, "error");
    }

    /** Returns the instance's number, or 0 for an endpoint. */
    public int instance() {
        return instance;
    }

    /** Returns the endpoint's name. It is empty for an instance, and for an error that counts endpoints which are not listed. */
    public String endpoint() {
        return endpoint;
    }

    /** Returns the answer, which is empty after an error. */
    public byte[] body() {
        return body;
    }

    /** Returns why there is no answer. */
    public Optional<SoeException> error() {
        return error;
    }
}
