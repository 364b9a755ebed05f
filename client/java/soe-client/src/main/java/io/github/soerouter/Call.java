package io.github.soerouter;

import java.util.Objects;

/**
 * An outgoing call, as {@link CallMiddleware} sees it.
 *
 * @param kind what sort of call it is
 * @param target the app, or {@code NAME@APP}
 * @param service the service's name
 * @param body the payload, which is empty for a stream
 * @param options the call's options
 */
public record Call(Kind kind, String target, String service, byte[] body, CallOptions options) {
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

    /** Checks that nothing is null. */
    public Call {
        Objects.requireNonNull(kind, "kind");
        Objects.requireNonNull(target, "target");
        Objects.requireNonNull(service, "service");
        Objects.requireNonNull(body, "body");
        Objects.requireNonNull(options, "options");
    }

    /** Returns this call with one more header. */
    public Call withHeader(String name, String value) {
        return new Call(kind, target, service, body, options.withHeader(name, value));
    }
}
