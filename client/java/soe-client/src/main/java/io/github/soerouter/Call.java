package io.github.soerouter;

import java.util.Objects;

/** An outgoing call, as {@link CallMiddleware} sees it. */
public final class Call {
    private final Kind kind;
    private final String target;
    private final String service;
    private final byte[] body;
    private final CallOptions options;

    /** The sorts of call. */
    public enum Kind {
        /** A call whose answer the caller gets. A broadcast to an app's instances is one of these for each instance. */
        CALL,
        /** A one-way message. */
        SEND,
        /** A message for a mailbox. */
        POST,
        /** A broadcast to endpoints, whose answer is all their results in the protocol's encoding. */
        BROADCAST,
        /** The opening of a stream. */
        STREAM
    }

    /** Makes a call, as middleware does to change one. */
    public Call(Kind kind, String target, String service, byte[] body, CallOptions options) {
        this.kind = Objects.requireNonNull(kind, "kind");
        this.target = Objects.requireNonNull(target, "target");
        this.service = Objects.requireNonNull(service, "service");
        this.body = Objects.requireNonNull(body, "body");
        this.options = Objects.requireNonNull(options, "options");
    }

    /** Returns what sort of call it is. */
    public Kind kind() {
        return kind;
    }

    /** Returns the app, or {@code NAME@APP}. */
    public String target() {
        return target;
    }

    /** Returns the service's name. */
    public String service() {
        return service;
    }

    /** Returns the payload, which is empty for a stream. */
    public byte[] body() {
        return body;
    }

    /** Returns the call's options. */
    public CallOptions options() {
        return options;
    }

    /** Returns this call with one more header. */
    public Call withHeader(String name, String value) {
        return new Call(kind, target, service, body, options.withHeader(name, value));
    }
}
